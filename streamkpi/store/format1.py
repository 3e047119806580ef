"""Reads a store of format 1 as if it were of format 2, and migrates it.

Queries and the migration share these readers, so both see the same figures.
"""

import base64
import logging
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from streamkpi.accumulators.sketch import SketchTable
from streamkpi.accumulators.sketch_codec import dump_table
from streamkpi.alerts.drift_state import DriftState
from streamkpi.analysis.sketch import DISTRIBUTION_BINS, LOSS_BINS, SketchDump
from streamkpi.config.rules import LOSS
from streamkpi.state.baselines import CALIBRATION_OWNER, PINS, field_owner, rule_owner
from streamkpi.state.clock import PartitionClock
from streamkpi.state.components import FeatureLosses, TaskMetrics, encode
from streamkpi.state.panes import (
    DISTRIBUTIONS,
    FOR_RULES_ONLY,
    PREDICTION_WINDOW,
    RECORD_OUTCOME,
    PaneKind,
    PaneSchema,
)
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store import schema
from streamkpi.store.database import Database, placeholders
from streamkpi.store.pane_table import PaneTable, Selection, of_kinds
from streamkpi.store.parts import Part, segment_key
from streamkpi.store.rollups import RollupTable
from streamkpi.store.state_table import StateTable
from streamkpi.times import EARLIEST, NO_TIME, parse_duration

# The label join converts these when it starts, as only it knows what their values mean.
JOIN_TABLES = ("cohorts", "rows", "matches", "voided", "entries", "journal", "verdicts")

_OLD_TABLES = ("progress", "panes", "parts", "tallies")
_OLD_KINDS = {"health": "vitals", "match log": "verdicts"}  # by their new names
_KIND = "CASE kind WHEN 2 THEN 0 ELSE kind END AS kind"  # late events had panes of their own
_VIEWS = {
    "counters": "SELECT start, fate AS outcome, count FROM tallies",
    "components": f"SELECT {_KIND}, start, segment_of(field) AS segment, value,"
    " 'metrics' AS component FROM panes",
    "rollups": "SELECT 0 AS length, 0 AS period, NULL AS base_cost",
}
_RULES_FIELDS = {"fates": RECORD_OUTCOME, "predicted in": PREDICTION_WINDOW}

Json = dict[str, Any]

log = logging.getLogger("streamkpi")


def open_unchanged(database: Database, panes: PaneSchema) -> tuple[StateTable, PaneTable]:
    database.create_function("segment_of", 1, lambda field: segment_key((field,) if field else ()))
    for name, query in _VIEWS.items():
        database.execute(f"CREATE TEMP VIEW {name} AS {query}")
    return Format1State(database), Format1Panes(database, panes)


def migrate(database: Database, panes: PaneSchema) -> None:
    """Call it inside a transaction."""
    log.warning("Migrating %s to format 2, which earlier releases cannot open.", database.name)
    old_state, old_panes = Format1State(database), Format1Panes(database, panes)
    state, table = StateTable(database), PaneTable(database, panes)
    schema.create(database)
    kinds = {kind for (kind,) in database.execute("SELECT DISTINCT kind FROM progress")}
    for kind in (kinds - {"reference", *_OLD_KINDS.values()}) | {PINS.name, *_OLD_KINDS}:
        state.write_json(kind, old_state.read_json(kind))
    table.save_baselines(old_panes.baselines, used=old_panes.baselines)
    for (start,) in database.execute("SELECT DISTINCT start FROM panes").fetchall():
        table.append(old_panes.converted("start = ?", [start], with_extras=True))
        database.execute("DELETE FROM parts WHERE start = ?", [start])  # its pages are used again
    # Format 1 compacted its panes too, so none is due.
    database.execute("UPDATE components SET base_size = base_size + delta_size, delta_size = 0")
    RollupTable(database, table, panes.windows).add(after=0)
    database.execute(f"INSERT INTO counters {_VIEWS['counters']}")
    has_join = any(database.execute(f"SELECT 1 FROM {x} LIMIT 1").fetchall() for x in JOIN_TABLES)
    for name in (*_OLD_TABLES, *(() if has_join else JOIN_TABLES)):
        database.execute(f"DROP TABLE {name}")


class Format1State(StateTable):
    TABLE = "progress"

    def read_json(self, kind: str, key: str | None = None) -> Json:
        if kind == PINS.name:
            return {owner: pin for owner, pin in self._pins() if key in (None, owner)}
        if kind == "spark":
            return {"driver": _spark(self.stored(kind)["standing"])} if self.stored(kind) else {}
        convert = _STATE_CHANGES.get(kind, lambda value: value)
        stored = self.stored(_OLD_KINDS.get(kind, kind), key)
        return {name: convert(value) for name, value in stored.items()}

    def stored(self, kind: str, key: str | None = None) -> Json:
        return super().read_json(kind, key)

    def _pins(self) -> Iterator[tuple[str, Json]]:
        for rule, old in self.stored("reference").items():
            summary = {"overall": old["whole"], "bins": old["cells"], "figures": old["figures"]}
            span = [old["start"], old["end"]]
            yield rule_owner(rule), {"id": "", "span": span, "summary": summary}
        for field, old in self.stored("baseline").items():
            if pinned := old["state"]["pinned"]:
                owner = field_owner(field)
                yield owner, {"id": owner, "span": [pinned["start"], pinned["end"]]}
        if (old := self.stored("calibration").get("baseline", {})).get("histogram"):
            end = old["last"] + parse_duration(self.stored("setting")["window"])
            yield CALIBRATION_OWNER, {"id": CALIBRATION_OWNER, "span": [old["first"], end]}


def _rule(old: Json) -> Json:
    state = old.get("state", {})
    if "heard_at" in state:
        state = state | {"last_seen_at": state["heard_at"], "sessions": state["stretches"]}
    state = {key: value for key, value in state.items() if key != "pinned"}
    if isinstance(state.get("learning"), dict):
        state = _drift_state(state, old["place"]["meaning"][1])
    return dict(old["place"]) | {"fingerprint": old["place"]["meaning"], "state": state}


def _drift_state(old: Json, field: str) -> Json:
    """A rule watched one field then, and had one alert at most in each slice."""
    series = {key: [None, None, 0, x[1], NO_TIME, x] for key, x in old["learning"].items()}
    groups: Json = {}
    for key, (drift, span, windows, *rest) in old["slices"].items():
        state, episode = msgspec.convert(drift, DriftState), None
        if state.alert.opened is not None:
            episode = [at := state.strongest(), state.cusums[at].recent]
            groups |= {} if field == LOSS else {key: [[0, [field]]]}
        events = state.median_count * windows
        series[key] = [drift, span, windows, *rest, None, "own", events, 0, 0, episode]
    converted = {"series": {key: {field: x} for key, x in series.items()}, "groups": groups}
    return dict(msgspec.to_builtins(converted))


def _alert(old: Json) -> Json:
    kind = "drift" if old["summary"].endswith(" in the baseline.") else "threshold"
    kind = "silence" if old["summary"].startswith("No usable prediction") else kind
    return old | {"is_announced": old["is_told"], "kind": kind}


def _calibration(old: Json) -> Json:
    kept = {key: old[key] for key in ("since", "ends", "events") if key in old}
    return kept | {"effective_events": old.get("evidence", 0)}


def _health(old: Json) -> Json:
    lags = {side: lag | {"is_unavailable": lag["is_away"]} for side, lag in old["lags"].items()}
    return old | {"last_prediction_at": old["heard_at"], "outcomes": old["fates"], "lags": lags}


def _clock(old: list[int | None]) -> PartitionClock:
    """Format 1 kept only two times, so the clock is taken to be well established."""
    reached, previous = (NO_TIME if time is None else time for time in old)
    if reached == NO_TIME:
        return PartitionClock()
    return PartitionClock(reached, previous, first=EARLIEST, seen=1000, landed=EARLIEST)


def _spark(old: Json) -> Json:
    """Format 1 stored its batch context, `brief`, only in a store with labels."""
    released = {"batch": old["batch"], "evicted_before": old["evicted_before"]}
    return old | {"offsets_digest": old["plan"], "released": released if old["brief"] else None}


_STATE_CHANGES: dict[str, Callable[[Any], Any]] = {
    "alert": _alert,
    "past alert": _alert,
    "calibration": _calibration,
    "rule": _rule,
    "baseline": _rule,
    "health": _health,
    "clock": _clock,
    "label clock": _clock,
}


class _Extras(msgspec.Struct):
    """All that a part of format 1 held besides its metrics."""

    profiles: dict[str, tuple[bytes, dict[str, int]]] = {}
    ledgers: dict[str, SketchDump] = {}
    scores: SketchDump | None = None
    comparisons: dict[str, tuple[bytes, bytes]] = {}

    def components(self, kind: int) -> Iterator[tuple[str, bytes]]:
        tables: dict[str, dict[str, SketchDump]] = defaultdict(dict)
        for field, profile in self.profiles.items():
            if kind == PaneKind.FOR_RULES:
                tables[FOR_RULES_ONLY][_RULES_FIELDS[field]] = _distribution(*profile)
            else:
                tables[DISTRIBUTIONS][field] = _distribution(*profile)
        for name, ledger in self.ledgers.items():
            if name == "weights":
                yield name, encode(_weights(ledger))
            else:
                loss, _, feature = name.partition(" ")
                tables[FeatureLosses.named(loss)][feature] = ledger
        for name, sketches in tables.items():
            yield name, _table(name, sketches)
        if self.scores:
            yield "scores", encode((self.scores[0], _weights(self.scores)))
        for field, comparison in self.comparisons.items():
            yield f"comparison {field}", encode(comparison)


class Format1Part(NamedTuple):
    start: int
    field: str
    value: str
    predictions: int
    sums_crc: int
    sums: bytes
    histogram_crc: int
    histogram: bytes
    extras_crc: int
    extras: bytes

    def converted(self, kind: int) -> Iterator[Part]:
        """A damaged part stays damaged, so that only those who read its window are refused."""
        start, field, value, predictions, sums_crc, sums, *_ = self
        address = f"{start}\0{field}\0{value}\0{predictions}".encode()
        found = tuple(map(zlib.crc32, (address + sums, self.histogram, self.extras)))
        which = Slice((field,), (value,)) if field else OVERALL
        part = Part.of(start, which, "metrics", 1, _metrics(predictions, sums, self.histogram))
        is_whole = found == (sums_crc, self.histogram_crc, self.extras_crc)
        yield part if is_whole else part._replace(crc=part.crc ^ 1)
        if is_whole and self.extras:
            for name, data in msgspec.msgpack.decode(self.extras, type=_Extras).components(kind):
                yield Part.of(start, which, name, 1, data)


_PART_COLUMNS = ", ".join(Format1Part._fields)


class Format1Panes(PaneTable):
    def parts(self, span: Window, selection: Selection) -> Iterator[Part]:
        fields = ["".join(segment) for segment in selection.segments]
        condition = f"start >= ? AND start < ? AND field IN ({placeholders(len(fields))})"
        condition += f" AND {of_kinds(selection.kinds)}"
        has_extras = set(selection.components) != {"metrics"}
        found = self.converted(condition, [*span, *fields], with_extras=has_extras)
        return filter(selection.has, (part for _, part in found))

    def baseline_parts(self, baseline: str, selection: Selection) -> Iterator[Part]:
        return iter(self.baselines.get(baseline, ()))

    @cached_property
    def baselines(self) -> dict[str, list[Part]]:
        state, found = Format1State(self._database), {}
        for field, old in state.stored("baseline").items():
            if pinned := old["state"]["pinned"]:
                histogram, counts = pinned["dump"]
                sketch = _distribution(base64.b64decode(histogram), counts)
                data = _table(DISTRIBUTIONS, {field: sketch})
                found[field_owner(field)] = [Part.of(0, OVERALL, DISTRIBUTIONS, 1, data)]
        if (old := state.stored("calibration").get("baseline", {})).get("histogram"):
            no_sums, _ = self._schema.new_pane().metrics.dump()  # only the histogram was kept
            data = _metrics(old["predictions"], no_sums, base64.b64decode(old["histogram"]))
            found[CALIBRATION_OWNER] = [Part.of(0, OVERALL, "metrics", 1, data)]
        return found

    def converted(
        self, condition: str, arguments: list[Any], *, with_extras: bool
    ) -> Iterator[tuple[int, Part]]:
        """Each part comes with the kind of its pane."""
        rows = self._database.execute(
            "SELECT kind, start, field, value, predictions, sums_crc, sums, histogram_crc,"
            f" histogram, {'extras_crc, extras' if with_extras else '0, zeroblob(0)'}"
            f" FROM (SELECT {_KIND}, {_PART_COLUMNS}, rowid AS place FROM parts)"
            f" WHERE {condition} ORDER BY start, field, value, place",
            arguments,
        )
        try:
            yield from ((kind, x) for kind, *row in rows for x in Format1Part(*row).converted(kind))
        except (ValueError, TypeError) as error:
            raise self._database.damaged(error) from None


def _metrics(predictions: int, sums: bytes, histogram: bytes) -> bytes:
    return TaskMetrics.HEADER.pack(predictions, len(sums)) + sums + histogram


def _distribution(histogram: bytes, counts: dict[str, int]) -> SketchDump:
    return histogram, {name: (count, 0) for name, count in counts.items()}


def _table(component: str, sketches: dict[str, SketchDump]) -> bytes:
    table = SketchTable(
        LOSS_BINS if component.startswith(FeatureLosses.TYPE) else DISTRIBUTION_BINS
    )
    for field, dump in sketches.items():
        table.sketch(field).load(dump)
    return dump_table(table)


def _weights(ledger: SketchDump) -> tuple[float, float, float]:
    return ledger[1]["events"][0], *ledger[1]["weights"]
