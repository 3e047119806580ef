"""What a checkpoint writes: a delta, with the typed state that is restored after a restart."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.state.panes import Pane, PaneKey, PaneKind, Panes
from streamkpi.times import Times

_MOST_UNSAVED_PANES = 20_000  # about 100 MB

V = TypeVar("V")


@dataclass(frozen=True, eq=False)
class MapState(Generic[V]):
    """Declares stored values of one type, by key. msgspec converts them to JSON and back."""

    name: str
    type: Any
    # For state that several executors write: which of two values for one key stands.
    merge: Callable[[V, V], V] = lambda first, second: first


@dataclass(frozen=True)
class ValueState(Generic[V]):
    """Declares a single stored value, which is one key of a map."""

    map: MapState[V]
    key: str
    default: V


class StateReader(Protocol):
    def read(self, state: MapState[V]) -> dict[str, V]: ...
    def get(self, state: ValueState[V]) -> V: ...


@dataclass
class BlobChanges:
    """For the label join's tables. A value of None deletes its key. Ranges are deleted last."""

    values: dict[str, dict[Any, bytes | None]] = field(default_factory=lambda: defaultdict(dict))
    dropped: list[tuple[str, Any, Any]] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(self.values.values()) or bool(self.dropped)


@dataclass
class Delta:
    """All that one checkpoint writes, in one transaction."""

    records: int = 0
    panes: dict[PaneKey, Pane] = field(default_factory=dict)
    # What became of records, where no pane shows it: by window and outcome.
    counters: Counter[tuple[int, str]] = field(default_factory=Counter)
    # How many pending predictions are now "labelled", and how many "expired".
    settled: Counter[str] = field(default_factory=Counter)
    rejects: deque[Reject] = field(default_factory=lambda: deque(maxlen=KEPT_REJECTS))
    state: dict[MapState[Any], dict[str, Any]] = field(default_factory=dict)
    baselines: dict[str, Panes] = field(default_factory=dict)  # newly pinned, by id
    # The windows whose provisional panes are deleted, and those in which they become final.
    discarded: set[int] = field(default_factory=set)
    finalised: set[int] = field(default_factory=set)
    blobs: BlobChanges = field(default_factory=BlobChanges)

    def __bool__(self) -> bool:
        return bool(self.records or self.state or self.blobs or self.panes)

    @property
    def has_many_panes(self) -> bool:
        return len(self.panes) > _MOST_UNSAVED_PANES

    def put(self, state: MapState[V], key: str, value: V | None) -> None:
        """None deletes the key."""
        self.state.setdefault(state, {})[key] = value

    def set(self, state: ValueState[V], value: V) -> None:
        self.put(state.map, state.key, value)

    def unsaved(self, state: MapState[V]) -> dict[str, V]:
        return self.state.get(state, {})

    def count(self, outcome: str, starts: Times, sign: int = 1) -> None:
        if not len(starts):
            return
        # A stream is mostly in order, so it has far fewer runs than records.
        firsts = np.append(0, np.flatnonzero(starts[1:] != starts[:-1]) + 1)
        distinct, places = np.unique(starts[firsts], return_inverse=True)
        counts = np.bincount(places, np.diff(firsts, append=len(starts)))
        for start, count in zip(distinct.tolist(), counts.tolist(), strict=True):
            self.counters[start, outcome] += sign * int(count)

    def add_counts(self, other: Any) -> None:
        """Adds another delta's records, counters and rejects."""
        self.records += other.records
        self.counters.update(other.counters)
        self.settled.update(other.settled)
        self.rejects.extend(other.rejects)

    def discard_provisional(self, start: int) -> None:
        for key in [key for key in self.panes if key[:2] == (PaneKind.PROVISIONAL, start)]:
            del self.panes[key]
        self.discarded.add(start)


class Checkpointed:
    """A part of the engine that has state to save. Its constructor restores it from the store."""

    def stage(self, delta: Delta) -> None:
        """Adds its unsaved state to the delta, which stays in memory if the checkpoint fails."""

    def committed(self) -> None:
        """Called once the delta is in the store."""
