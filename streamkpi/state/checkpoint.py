"""Typed state that is saved with each checkpoint, and restored after a restart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

if TYPE_CHECKING:
    from streamkpi.state.delta import Delta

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


class Checkpointed:
    """A part of the engine that has such state. Its constructor restores it from the store."""

    def stage(self, delta: "Delta") -> None:
        """Adds its unsaved state to the delta, which stays in memory if the checkpoint fails."""

    def committed(self) -> None:
        """Called once the delta is in the store."""
