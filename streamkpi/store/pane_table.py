"""The stored panes, of windows and of pinned baselines."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, starmap
from operator import attrgetter, itemgetter

from streamkpi.errors import StoreError
from streamkpi.state.checkpoint import Delta
from streamkpi.state.panes import COUNTED, CUSTOM, METRICS, PaneKind, Panes, PaneSchema
from streamkpi.state.windows import OVERALL, Segment, Slice, Window
from streamkpi.store.database import Database, placeholders
from streamkpi.store.parts import NewerComponent, Part, in_chunks, map_runs, parts_of, segment_key
from streamkpi.threads import map_on_two_threads

PART_COLUMNS = "start, segment, value, component, version, crc, data"
_ONE_COMPONENT = "kind = ? AND start = ? AND segment = ? AND value = ? AND component = ?"
_FRAGMENTED = "INDEXED BY fragmented WHERE base_size < 16 * delta_size"
_ADD_TO_SIZE = (
    "ON CONFLICT (start, segment, value, component, kind)"
    " DO UPDATE SET delta_size = delta_size + excluded.base_size"
)


@dataclass(frozen=True)
class Selection:
    """Which panes to read, and which of their components."""

    segments: Collection[Segment] = (OVERALL.fields,)
    components: Collection[str] = (METRICS,)
    kinds: Collection[PaneKind] = COUNTED
    keys: Collection[str] = ()  # only the slices with these keys, if any are given

    @classmethod
    def of(cls, which: Slice) -> "Selection":
        """One slice's metrics."""
        return cls([which.fields], keys=[which.key])

    @property
    def all_components(self) -> list[str]:
        """Custom metrics come with the task's, so that no reader can overlook them."""
        return [*self.components, *[CUSTOM] * (METRICS in self.components)]

    def has(self, part: Part) -> bool:
        is_wanted = part.component in self.all_components and part.slice.fields in self.segments
        return is_wanted and (not self.keys or part.value in self.keys)


class PaneTable:
    def __init__(self, database: Database, schema: PaneSchema) -> None:
        self._database, self._schema = database, schema

    def parts(self, span: Window, selection: Selection) -> Iterator[Part]:
        """The parts of the windows that start in the span, by window and then by slice."""
        wanted, arguments = condition(selection)
        query = (
            f"SELECT {PART_COLUMNS} FROM pane_parts WHERE start >= ? AND start < ? AND {wanted}"
            f" AND {of_kinds(selection.kinds)} ORDER BY start, segment, value, component, rowid"
        )
        return map(Part._make, self._database.execute(query, [*span, *arguments]))

    def baseline_parts(self, baseline: str, selection: Selection) -> Iterator[Part]:
        wanted, arguments = condition(selection)
        query = f"SELECT {PART_COLUMNS} FROM baseline_parts WHERE baseline = ? AND {wanted}"
        return map(Part._make, self._database.execute(query, [baseline, *arguments]))

    def merge(self, parts: Iterable[Part], panes: Panes) -> Panes:
        """Adds each part to the pane of its slice."""

        def add(own: list[Part]) -> None:
            pane = panes[own[0].slice]
            for part in own:
                part.add_to(pane)

        with self._part_errors():
            for chunk in in_chunks(parts, attrgetter("size")):
                by_slice: dict[Slice, list[Part]] = {}
                for part in chunk:
                    by_slice.setdefault(part.slice, []).append(part)
                for which in by_slice:
                    self._schema.pane_in(panes, which)
                map_runs(add, list(by_slice.values()))
        return panes

    def compacted(self, runs: Iterable[list[Part]], start: int | None = None) -> Iterator[Part]:
        """The merge of each run, which holds parts of one slice's component."""

        def merged(run: list[Part]) -> Part:
            first = run[0]
            both = self.merge(run, {})[first.slice].components[first.component]
            at = first.start if start is None else start
            return Part.of(at, first.slice, first.component, both.VERSION, both.dump())

        with self._part_errors():
            for chunk in in_chunks(runs, lambda run: sum(part.size for part in run)):
                yield from map_runs(merged, chunk)

    def first_start(
        self, span: Window, kinds: Collection[PaneKind] = COUNTED, which: Slice | None = None
    ) -> int | None:
        """The start of the first window in the span that has a pane of these kinds."""
        test, arguments = _having(kinds, which)
        query = f"SELECT min(start) FROM components WHERE start >= ? AND start < ? AND {test}"
        start: int | None = self._database.execute(query, [*span, *arguments]).fetchone()[0]
        return start

    def latest_starts(
        self,
        count: int,
        until: int,
        kinds: Collection[PaneKind] = COUNTED,
        which: Slice | None = None,
    ) -> list[int]:
        """The starts of the last windows before `until`, the latest first."""
        test, arguments = _having(kinds, which)
        query = f"SELECT DISTINCT start FROM components WHERE start < ? AND {test}"
        query += " ORDER BY start DESC LIMIT ?"
        return [start for (start,) in self._database.execute(query, [until, *arguments, count])]

    def slices(self) -> dict[Slice, tuple[int, int]]:
        """Every slice that has a pane, with the starts of its first and last windows."""
        query = "SELECT segment, value, min(start), max(start) FROM components GROUP BY 1, 2"
        return {
            Slice.from_key(tuple(json.loads(segment)), key): (first, last)
            for segment, key, first, last in self._database.execute(query)
        }

    def keys_by_window(self, span: Window, segment: Segment) -> dict[int, set[str]]:
        """The keys of the segment's slices that have a pane of any kind, by window in order."""
        query = (
            "SELECT start, value FROM components WHERE start >= ? AND start < ? AND segment = ?"
            " AND component = ? ORDER BY start"
        )
        found: dict[int, set[str]] = {}
        for start, key in self._database.execute(query, [*span, segment_key(segment), METRICS]):
            found.setdefault(start, set()).add(key)
        return found

    def count_windows(
        self, span: Window, which: Slice = OVERALL, kinds: Collection[PaneKind] = COUNTED
    ) -> int:
        """Counts the windows that start in the span and have a pane of this slice and kind."""
        query = "SELECT count(DISTINCT start) FROM components WHERE start >= ? AND start < ?"
        test, arguments = _having(kinds, which)
        query += f" AND {test}"
        return int(self._database.execute(query, [*span, *arguments]).fetchone()[0])

    def save(self, delta: Delta) -> int:
        """Writes the delta's panes. Returns the last row id before the new parts."""
        provisional = f"WHERE kind = {PaneKind.PROVISIONAL} AND start = ?"
        for table in ("pane_parts", "components"):
            self._database.executemany(f"DELETE FROM {table} {provisional}", zip(delta.discarded))
        (last,) = self._database.execute("SELECT max(rowid) FROM pane_parts").fetchone()
        dumped = map_on_two_threads(
            lambda key: list(parts_of(key.start, key.slice, delta.panes[key])), list(delta.panes)
        )
        self.append(
            (key.kind, part) for key, x in zip(delta.panes, dumped, strict=True) for part in x
        )
        for statement in (
            f"UPDATE pane_parts SET kind = {PaneKind.FINAL} {provisional}",
            f"INSERT INTO components SELECT {PaneKind.FINAL}, start, segment, value, component,"
            f" base_size + delta_size, 0 FROM components {provisional} {_ADD_TO_SIZE}",
            f"DELETE FROM components {provisional}",
        ):
            self._database.executemany(statement, zip(delta.finalised))
        return int(last or 0)

    def append(self, parts: Iterable[tuple[int, Part]]) -> None:
        """Each part comes with the kind of its pane."""
        sizes = []

        def row(kind: int, part: Part) -> tuple[object, ...]:
            sizes.append((int(kind), *part[:4], part.size))
            return int(kind), *part

        self._database.executemany(
            f"INSERT INTO pane_parts VALUES ({placeholders(8)})", starmap(row, parts)
        )
        self._database.executemany(
            f"INSERT INTO components VALUES ({placeholders(6)}, 0) {_ADD_TO_SIZE}", sizes
        )

    def save_baselines(
        self, baselines: Mapping[str, Iterable[Part]], used: Collection[str]
    ) -> None:
        """Adds the baselines, and deletes all whose ids are no longer `used`."""
        self._database.executemany(
            f"INSERT INTO baseline_parts VALUES ({placeholders(8)})",
            ((name, *part) for name, parts in baselines.items() for part in parts),
        )
        self._database.execute(
            f"DELETE FROM baseline_parts WHERE baseline NOT IN ({placeholders(len(used))})",
            list(used),
        )

    def expire(self, before: int) -> None:
        for table in ("components", "pane_parts"):
            self._database.execute(f"DELETE FROM {table} WHERE start < ?", [before])

    def compact(self) -> None:
        """Rewrites a component once its deltas outweigh it, so a checkpoint costs what arrived."""
        self._rewrite("INDEXED BY to_compact WHERE delta_size > base_size")

    def fragmented(self, span: Window) -> list[int]:
        """The starts of the windows that have enough deltas for `defragment` to be worthwhile."""
        query = f"SELECT DISTINCT start FROM components {_FRAGMENTED} AND start >= ? AND start < ?"
        return [start for (start,) in self._database.execute(query, span)]

    def defragment(self, start: int) -> None:
        """Merges the parts of a window that has ended, which is now read more than changed."""
        self._rewrite(f"{_FRAGMENTED} AND start = ?", start)

    @contextmanager
    def _part_errors(self) -> Iterator[None]:
        try:
            yield
        except NewerComponent as error:
            raise StoreError(f"{self._database.name} has {error}: upgrade streamkpi") from None
        except (ValueError, TypeError) as error:
            raise self._database.damaged(error) from None

    def _rewrite(self, chosen: str, *arguments: int) -> None:
        due = self._database.execute(
            f"SELECT kind, start, segment, value, component FROM components {chosen}", arguments
        ).fetchall()
        query = f"SELECT {PART_COLUMNS} FROM pane_parts WHERE {_ONE_COMPONENT} ORDER BY rowid"

        def take(address: tuple[object, ...]) -> list[Part]:
            parts = list(map(Part._make, self._database.execute(query, address)))
            for table in ("components", "pane_parts"):
                self._database.execute(f"DELETE FROM {table} WHERE {_ONE_COMPONENT}", address)
            return parts

        for kind, addresses in groupby(sorted(due), itemgetter(0)):
            for chunk in in_chunks(
                self.compacted(filter(None, map(take, addresses))), attrgetter("size")
            ):
                self.append((kind, part) for part in chunk)


def of_kinds(kinds: Collection[PaneKind]) -> str:
    return f"kind IN ({', '.join(map(str, kinds))})"


def _having(kinds: Collection[PaneKind], which: Slice | None) -> tuple[str, list[str]]:
    """Tests `components` for a pane of these kinds, and of this slice or of any."""
    if which is None:
        return of_kinds(kinds), []
    if which == OVERALL:  # written out, so that SQLite uses the index of windows
        return f"{of_kinds(kinds)} AND segment = '[]' AND component = '{METRICS}'", []
    return f"{of_kinds(kinds)} AND segment = ? AND value = ?", [
        segment_key(which.fields),
        which.key,
    ]


def condition(selection: Selection) -> tuple[str, list[str]]:
    choices = {
        "segment": list(map(segment_key, selection.segments)),
        "component": selection.all_components,
        **({"value": list(selection.keys)} if selection.keys else {}),
    }
    tests = (f"{column} IN ({placeholders(len(each))})" for column, each in choices.items())
    return " AND ".join(tests), [value for each in choices.values() for value in each]
