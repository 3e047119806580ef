"""The base of `Splits` and `Comparison`, which merge and serialize as the metrics do."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from streamkpi.metrics import envelope
from streamkpi.metrics.inputs.arguments import check_same

BUFFER_SIZE = 1024  # single events are buffered, so that they are counted at array speed


class BufferedAccumulator(ABC):
    KIND: ClassVar[str]
    settings: dict[str, Any]  # the constructor's arguments

    def merge(self, other: Self) -> Self:
        """Adds the other's events to this one, and returns this one."""
        if not isinstance(other, type(self)):
            raise ValueError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        check_same(self.settings, other.settings)
        self._flush()
        other._flush()
        self._merge(other)
        return self

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed, for `streamkpi.from_bytes`."""
        self._flush()
        settings = {"arguments": self.settings}
        return envelope.seal(envelope.Contents(self.KIND, settings, *self.dump()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), self.to_bytes()

    def __setstate__(self, data: bytes) -> None:
        contents = envelope.unseal(data)
        type(self).__init__(self, **contents.settings["arguments"])
        self.load(contents.sums, contents.histogram)

    @abstractmethod
    def _flush(self) -> None:
        """Counts the buffered events."""

    @abstractmethod
    def _merge(self, other: Self) -> None: ...

    @abstractmethod
    def dump(self) -> tuple[bytes, bytes]: ...

    @abstractmethod
    def load(self, sums: bytes, histogram: bytes) -> None:
        """Restores what `dump` gave into an empty accumulator."""
