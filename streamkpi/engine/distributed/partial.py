"""What some records add to a store. Deltas merge, and their size goes with their panes."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamkpi.config.schema import Config
from streamkpi.engine.engine import POSITIONS
from streamkpi.engine.ingestor import CLOCKS, TIMED
from streamkpi.errors import SourceError
from streamkpi.ingest.validation.rejects import Reject
from streamkpi.ingest.validation.segments import Admission
from streamkpi.state.clock import PartitionClock
from streamkpi.state.panes import OVERALL, Changes, Extra, Pane, PaneKey, pane_in
from streamkpi.store.parts import Part
from streamkpi.times import DAY, NO_TIME, Times, parse_duration

MOST_WARNINGS = 100


class FileMark(NamedTuple):
    """A file as it was when it was read."""

    inode: int
    changed_at: int
    size: int
    edges: str
    is_skipped: bool  # it was read under another name


class Findings(msgspec.Struct, omit_defaults=True):
    """What the driver needs to know, besides the changes."""

    heard: list[int] = []  # enough of the predictions' times to show every silence
    waiting: dict[int, int] = {}  # how many more of each window's predictions are in the join
    latest_label: int = NO_TIME  # the last window of label time that has a match
    watermark: int = NO_TIME  # from the next batch on, the join ends the waits before this
    files: dict[str, FileMark] = {}
    warnings: dict[str, str] = {}  # by what they are about
    failure: tuple[str, str] | None = None  # the kind of error, and its message


class _Packed(msgspec.Struct, omit_defaults=True):
    parts: list[tuple[int, Part]] = []
    records: int = 0
    tallies: dict[tuple[int, str], int] = {}
    outcomes: dict[str, int] = {}
    rejects: list[Reject] = []
    progress: dict[tuple[str, str], Any] = {}
    findings: Findings = msgspec.field(default_factory=Findings)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Packed).decode


class Delta:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.changes, self.findings = Changes(), Findings()
        pauses = [parse_duration(rule.silence) for rule in config.alerts if rule.silence]
        self._pause = min([DAY, *pauses])

    def hear(self, times: Times) -> None:
        """Keeps the first and the last in each span that is too short to hold a silence."""
        times = np.sort(np.concatenate((np.array(self.findings.heard, np.int64), times)))
        is_new_span = np.diff(times // self._pause) != 0
        is_kept = np.ones(len(times), np.bool_)
        is_kept[1:-1] = is_new_span[:-1] | is_new_span[1:]
        self.findings.heard = times[is_kept].tolist()

    def note(self, kind: str, name: str, value: Any) -> None:
        """Merges one item of progress."""
        progress = self.changes.progress
        if (before := progress.get((kind, name))) is not None:
            value = _further(kind, before, value)
        progress[kind, name] = value

    def wait(self, counts: dict[int, int]) -> None:
        waiting = self.findings.waiting
        for start, count in counts.items():
            waiting[start] = waiting.get(start, 0) + count

    def pool(self, admission: Admission) -> None:
        """Admits the commonest of the segments' values, and pools the rest."""
        sizes: Counter[tuple[str, str]] = Counter()
        for panes in tables_of(self.changes):
            for key, pane in panes.items():
                sizes[key.field, key.value] += pane.predictions
        ranked = sorted(sizes, key=lambda which: (-sizes[which], which))
        names = {which: admission.admit(*which) for which in ranked if which[0] != OVERALL}
        for panes in tables_of(self.changes):
            for key in list(panes):
                if (name := names.get(key[1:], key.value)) != key.value:
                    self._pane_in(panes, key._replace(value=name)).merge(panes.pop(key))

    def pack(self, shards: int = 1) -> Iterator[tuple[int, bytes]]:
        """Each pane is always in the same shard, and all else is in the first."""
        changes = self.changes
        packs: defaultdict[int, _Packed] = defaultdict(_Packed)
        packs[0] = _Packed(
            records=changes.records,
            tallies={key: count for key, count in changes.tallies.items() if count},
            outcomes=dict(changes.outcomes),
            rejects=list(changes.rejects),
            progress=changes.progress,
            findings=self.findings,
        )
        for table, panes in enumerate(tables_of(changes)):
            for key, pane in panes.items():
                shard = zlib.crc32(ascii(key).encode()) % shards
                packs[shard].parts.append((table, Part.of(key, pane)))
        return ((shard, _encode(pack)) for shard, pack in packs.items())

    def merge(self, data: bytes) -> None:
        other, changes, tables = _decode(data), self.changes, tables_of(self.changes)
        for table, part in other.parts:
            try:
                part.add_to(self._pane_in(tables[table], part.key), Extra.ALL)
            except ValueError as error:
                raise SourceError(f"cannot merge what the executors counted: {error}") from None
        changes.add_counts(other)
        for (kind, name), value in other.progress.items():
            self.note(kind, name, value)
        self._merge_findings(other.findings)

    def _merge_findings(self, other: Findings) -> None:
        own = self.findings
        if other.heard:
            self.hear(np.array(other.heard, np.int64))
        self.wait(other.waiting)
        own.latest_label = max(own.latest_label, other.latest_label)
        own.watermark = max(own.watermark, other.watermark)
        own.files |= other.files
        own.warnings = dict(list((own.warnings | other.warnings).items())[:MOST_WARNINGS])
        own.failure = own.failure or other.failure

    def _pane_in(self, panes: dict[PaneKey, Pane], key: PaneKey) -> Pane:
        return pane_in(panes, key, self._config, key.field)


def tables_of(changes: Changes) -> list[dict[PaneKey, Pane]]:
    return [changes.panes, changes.late, changes.for_rules, changes.drafts]


def _further(kind: str, before: Any, value: Any) -> Any:
    if kind in CLOCKS.values():
        return PartitionClock(*before).furthest(value)
    if kind == TIMED:
        return True in (before, value) or max(before, value, key=sum)
    return max(before, value) if kind in POSITIONS.values() else before
