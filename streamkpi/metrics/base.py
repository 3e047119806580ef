"""What the metrics of every task have in common."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import Accumulator
from streamkpi.errors import InvalidEvent, shown, suggestion
from streamkpi.metrics import envelope
from streamkpi.metrics.columns import Column, Faults, as_column
from streamkpi.metrics.estimate import Estimate

DEFAULT_BINS = 16384
FEWEST_BINS, MOST_BINS = 2, 2**24


class Events(NamedTuple):
    """Checked columns in the order that `_add_rows` takes them, and the rows that have a label."""

    columns: tuple[NDArray[Any] | None, ...]
    labelled: NDArray[np.bool_] | None = None  # None for all of them


class Metrics(Accumulator):
    """The methods with an underscore are for the rest of this package, not for its users."""

    _TASK: ClassVar[str]
    _NAMES: ClassVar[tuple[str, ...]]
    _BINNED: ClassVar[tuple[str, ...]]  # the metrics that are read from the histogram
    _PREDICTIONS: ClassVar[tuple[str, ...]]  # a record needs one of these fields
    _LABELS: ClassVar[tuple[str, ...]] = ()  # the fields that hold classes, not numbers

    _settings: dict[str, Any]
    _add_rows: Callable[..., None]

    def get(self, name: str) -> float:
        """One metric. NaN where it is undefined."""
        return self._estimate(name).value

    def bounds(self, name: str) -> tuple[float, float]:
        """An interval that holds the metric's exact value. Its ends are equal where it is exact."""
        _, low, high = self._estimate(name)
        return low, high

    def result(self) -> dict[str, float]:
        """Every metric, by name."""
        return {name: estimate.value for name, estimate in self._estimates().items()}

    def merge(self, other: Self) -> Self:
        """Adds the other's events to this one, and returns this one."""
        if not isinstance(other, Metrics) or other._TASK != self._TASK:
            raise ValueError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        for key, own in self._settings.items():
            if other._settings[key] != own:
                raise ValueError(
                    f"cannot merge: {key} is {own!r} here and {other._settings[key]!r} there"
                )
        self._merge(other)
        return self

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed, for `streamkpi.from_bytes`."""
        return envelope.seal(envelope.Contents(self._TASK, self._settings, *self._dump()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).__new__, (type(self),), self.to_bytes()

    def __setstate__(self, data: bytes) -> None:
        contents = envelope.unseal(data)
        self._configure(**contents.settings)
        self._merge_dump(contents.sums, contents.histogram)

    def _configure(self, **settings: Any) -> None:
        raise NotImplementedError

    def _summed(self) -> dict[str, float]:
        """The metrics that need no histogram."""
        raise NotImplementedError

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        raise NotImplementedError

    def _read_columns(
        self, columns: Mapping[str, Column], faults: Faults, *, as_records: bool
    ) -> Events:
        """Checks the columns. Records, unlike arguments, may leave out what they can do without."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """Why a metric is undefined, or covers fewer events than the rest."""
        raise NotImplementedError

    def _estimate(self, name: str) -> Estimate:
        if name in self._BINNED:
            return self._binned()[name]()
        if name not in self._NAMES:
            raise ValueError(
                f"{shown(name)} is not a {self._TASK} metric: {suggestion(name, self._NAMES)}"
            )
        return Estimate.exact(self._summed()[name])

    def _estimates(self) -> dict[str, Estimate]:
        estimates = {name: Estimate.exact(value) for name, value in self._summed().items()}
        estimates |= {name: read() for name, read in self._binned().items()}
        return {name: estimates[name] for name in self._NAMES}

    def _update_many(self, given: Mapping[str, object]) -> None:
        columns = {field: as_column(field, values) for field, values in given.items()}
        if len({len(column) for column in columns.values()}) > 1:
            lengths = ", ".join(f"{field} has {len(column)}" for field, column in columns.items())
            raise InvalidEvent(f"the columns differ in length: {lengths}")
        faults: Faults = {}
        events = self._read_columns(columns, faults, as_records=False)
        if faults:
            row = min(faults)
            others = f" ({len(faults):,} rows are invalid)" if len(faults) > 1 else ""
            raise InvalidEvent(f"row {row}: {faults[row]}{others}")
        self._add_rows(*events.columns)


def checked_bins(bins: object) -> int:
    if not isinstance(bins, numbers.Integral) or not FEWEST_BINS <= int(bins) <= MOST_BINS:
        raise ValueError(
            f"bins must be a whole number from {FEWEST_BINS} to {MOST_BINS:,}, got {shown(bins)}"
        )
    return int(bins)


def checked_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise ValueError(f"{name} must be a number, got {shown(value)}")
    return float(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
