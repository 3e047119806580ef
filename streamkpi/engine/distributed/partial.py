"""What some of a batch's records add to a store. Partial results merge, and their size goes with
their panes and not with their records.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

import msgspec
import numpy as np

from streamkpi.config.schema import Config, Side
from streamkpi.config.segments import column_name
from streamkpi.engine.distributed.driver_state import JoinProgress
from streamkpi.engine.ingestor import CLASSES, TIMED
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.validation.rejects import Reject
from streamkpi.ingest.validation.segments import SegmentLimit
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.clock import ARRIVALS, CLOCKS
from streamkpi.state.panes import PaneKey, PaneKind, PaneSchema
from streamkpi.state.progress import POSITIONS, SAMPLE_IDS
from streamkpi.state.windows import Slice
from streamkpi.store.parts import Part, parts_of
from streamkpi.times import DAY, Times, parse_duration

MOST_WARNINGS = 100
SHARDS = 64

V = TypeVar("V")

_EXECUTORS_STATE: dict[str, MapState[Any]] = {
    state.name: state
    for state in (*CLOCKS.values(), *POSITIONS.values(), *CLASSES, ARRIVALS, TIMED, SAMPLE_IDS)
}
_FAILURES = {error.__name__: error for error in (ConfigError, SourceError)}


class FileFingerprint(NamedTuple):
    """A file as it was when it was read."""

    inode: int
    changed_at: int
    size: int
    edges: str
    is_skipped: bool  # it was read under another name
    position: Any = None  # the side and the end of its content, by which its copies are known
    gone_at: int | None = None  # when a listing first lacked it


class UnreadableRun(NamedTuple):
    """The last records of a source, if a setting would make them readable."""

    length: int = 0
    follows_usable: bool = False
    cause: str = ""

    def beside(self, other: "UnreadableRun") -> "UnreadableRun":
        follows_usable = self.follows_usable or other.follows_usable
        return UnreadableRun(self.length + other.length, follows_usable, self.cause or other.cause)


class ExecutorReport(msgspec.Struct, omit_defaults=True):
    """What the driver needs to know, besides the delta."""

    times: list[int] = []  # enough of the predictions' times to show every silence
    join: JoinProgress | None = None
    files: dict[str, FileFingerprint] = {}
    unreadable: dict[Side, UnreadableRun] = {}
    warnings: dict[str, str] = {}  # by what they are about
    failure: tuple[str, str] | None = None  # the kind of error, and its message

    def raise_failure(self) -> None:
        if self.failure:
            raise _FAILURES[self.failure[0]](self.failure[1])


class _Packed(msgspec.Struct, omit_defaults=True):
    parts: list[tuple[PaneKind, Part]] = []
    records: int = 0
    counters: dict[tuple[int, str], int] = {}
    settled: dict[str, int] = {}
    rejects: list[Reject] = []
    state: dict[str, dict[str, Any]] = {}
    report: ExecutorReport = msgspec.field(default_factory=ExecutorReport)


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Packed).decode


class PartialResult:
    def __init__(self, config: Config) -> None:
        self.schema, self.delta, self.report = PaneSchema(config), Delta(), ExecutorReport()
        pauses = [parse_duration(rule.silence) for rule in config.alerts if rule.silence]
        self._pause = min([DAY, *pauses])

    def add_times(self, times: Times) -> None:
        """Keeps the first and the last in each span that is too short to hold a silence."""
        times = np.sort(np.concatenate((np.array(self.report.times, np.int64), times)))
        is_new_span = np.diff(times // self._pause) != 0
        is_kept = np.ones(len(times), np.bool_)
        is_kept[1:-1] = is_new_span[:-1] | is_new_span[1:]
        self.report.times = times[is_kept].tolist()

    def add_state(self, state: MapState[V], key: str, value: V) -> None:
        before = self.delta.unsaved(state).get(key)
        self.delta.put(state, key, value if before is None else state.merge(before, value))

    def pool(self, limit: SegmentLimit) -> None:
        """Admits the commonest of the segments' values, and pools the rest."""
        panes, sizes = self.delta.panes, Counter[Slice]()
        for key, pane in panes.items():
            sizes[key.slice] += pane.predictions
        for key in sorted(panes, key=lambda key: (key.start, -sizes[key.slice], key.slice)):
            fields, own = key.slice.fields, key.slice.key
            if fields and (admitted := limit.admit(column_name(fields), own, key.start)) != own:
                pooled = key._replace(slice=Slice.from_key(fields, admitted))
                self.schema.pane_in(panes, pooled).merge(panes.pop(key))

    def pack(self, shards: int = 1) -> Iterator[tuple[int, bytes]]:
        """Each pane is always in the same shard, and all else is in the first."""
        delta, packs = self.delta, defaultdict[int, _Packed](_Packed)
        packs[0] = _Packed(
            records=delta.records,
            counters={key: count for key, count in delta.counters.items() if count},
            settled=dict(delta.settled),
            rejects=list(delta.rejects),
            state={state.name: values for state, values in delta.state.items()},
            report=self.report,
        )
        for (kind, start, which), pane in delta.panes.items():
            shard = zlib.crc32(ascii((start, which)).encode()) % shards
            packs[shard].parts += [(kind, part) for part in parts_of(start, which, pane)]
        return ((shard, _encode(pack)) for shard, pack in packs.items())

    def merge(self, data: bytes) -> None:
        """Adds one shard of what `pack` gave."""
        other, panes = _decode(data), self.delta.panes
        for kind, part in other.parts:
            try:
                part.add_to(self.schema.pane_in(panes, PaneKey(kind, part.start, part.slice)))
            except ValueError as error:
                raise SourceError(f"cannot merge what the executors counted: {error}") from None
        self.delta.add_counts(other)
        for name, values in other.state.items():
            state = _EXECUTORS_STATE[name]
            for key, value in values.items():
                self.add_state(state, key, msgspec.convert(value, state.type))
        self._merge_report(other.report)

    def _merge_report(self, other: ExecutorReport) -> None:
        own = self.report
        if other.times:
            self.add_times(np.array(other.times, np.int64))
        if other.join:
            own.join = other.join.beside(own.join or JoinProgress())
        own.files |= other.files
        for side, run in other.unreadable.items():
            own.unreadable[side] = own.unreadable.get(side, UnreadableRun()).beside(run)
        own.warnings = dict(list((own.warnings | other.warnings).items())[:MOST_WARNINGS])
        own.failure = own.failure or other.failure
