"""What the metrics of every task have in common."""

import copyreg
import html
import math
import numbers
from collections.abc import Callable, Collection, Container, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.accumulator import Accumulator, adopt
from streamkpi.errors import InvalidEvent, counted, shown, suggestion
from streamkpi.metrics import envelope
from streamkpi.metrics.columns import Faults, as_column
from streamkpi.metrics.estimate import Estimate

Figures: TypeAlias = dict[str, Any]  # fit for JSON

DEFAULT_BINS = 16384
FEWEST_BINS, MOST_BINS = 2, 2**24


NO_PREDICTION = "y_score and y_pred are both missing"
ALL_WEIGHTLESS = "Every event weighs 0, so no metric is defined."

Formulas: TypeAlias = dict[str, Callable[[Any], float]]


class Events(NamedTuple):
    """Checked columns in the order that `_add_rows` takes them, and the rows that have a label."""

    columns: tuple[Any, ...]  # each None, or indexed by rows
    labelled: NDArray[np.bool_] | None = None  # None for all of them


class Metrics(Accumulator):
    """The methods with an underscore are for the rest of this package, not for its users."""

    _TASK: ClassVar[str]
    _FORMULAS: ClassVar[Formulas]  # the metrics that need no histogram
    _OF_TOTALS: ClassVar[tuple[str, ...]] = ()  # those that need no class's own sums either
    _BINNED: ClassVar[tuple[str, ...]] = ()  # those that need the histogram
    _HEADLINES: ClassVar[tuple[str, ...]]
    _PREDICTIONS: ClassVar[tuple[str, ...]]  # a record needs one of these fields
    _LABELS: ClassVar[tuple[str, ...]] = ()  # the fields that hold a class,
    _COMPOUND: ClassVar[tuple[str, ...]] = ()  # and those that hold several; the rest are numbers

    _settings: dict[str, Any]
    _add_rows: Callable[..., None]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("streamkpi."):  # a user's subclass inherits as ever
            adopt(cls, "update")
            adopt(cls, "get")

    def get(self, name: str) -> float:
        """One metric. NaN where it is undefined."""
        formula = self._FORMULAS.get(name)
        return formula(self) if formula else self._estimate(name).value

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
        check_same(self._settings, other._settings)
        self._merge(other)
        return self

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed, for `streamkpi.from_bytes`."""
        return envelope.seal(envelope.Contents(self._TASK, self._settings, *self._dump()))

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={self.get(name):.4g}" for name in self._HEADLINES)
        return f"<{type(self).__name__}: {counted(int(self.get('count')), 'event')}, {figures}>"

    def __str__(self) -> str:
        rows = self._rows()
        width = max(len(name) for name, _ in rows)
        return "\n".join(
            [type(self).__name__, *(f"  {name:{width}}  {text}" for name, text in rows)]
        )

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><th>{name}</th><td>{text}</td></tr>" for name, text in self._rows())
        return f"<table><caption>{html.escape(type(self).__name__)}</caption>{rows}</table>"

    def _rows(self) -> list[tuple[str, str]]:
        return [(name, str(estimate)) for name, estimate in self._estimates().items()]

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.to_bytes()  # type: ignore[attr-defined]

    def __setstate__(self, data: bytes) -> None:
        contents = envelope.unseal(data)
        self._configure(**contents.settings)
        self._merge_dump(contents.sums, contents.histogram)

    def _configure(self, **settings: Any) -> None:
        raise NotImplementedError

    def _empty(self, bins: int | None = None) -> Self:
        """Another with the same settings."""
        empty = type(self).__new__(type(self))
        empty._configure(**self._settings | ({"bins": bins} if bins else {}))
        return empty

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        return {}

    def _weight(self) -> float:
        """Of all its events."""
        raise NotImplementedError

    def _details(self) -> dict[str, Any]:
        """What a report holds besides the metrics."""
        raise NotImplementedError

    def _read_columns(
        self, columns: Mapping[str, Any], faults: Faults, *, as_records: bool
    ) -> Events:
        """Checks the columns. Records, unlike arguments, may leave out what they can do without."""
        raise NotImplementedError

    def _read_truths(self, column: Any, faults: Faults) -> Events:
        """As `_read_columns`, for records that hold only y_true."""
        raise NotImplementedError

    def _notes(self) -> list[str]:
        """Why a metric is undefined or covers fewer events, and what looks wrong."""
        raise NotImplementedError

    @classmethod
    def _check_name(cls, name: str) -> None:
        if name not in (names := [*cls._FORMULAS, *cls._BINNED]):
            raise ValueError(
                f"{shown(name)} is not a {cls._TASK} metric: {suggestion(name, names)}"
            )

    def _estimate(self, name: str) -> Estimate:
        self._check_name(name)
        if name in self._BINNED:
            return self._binned()[name]()
        return Estimate.exact(self._FORMULAS[name](self))

    def _estimates(self) -> dict[str, Estimate]:
        exact = {name: Estimate.exact(formula(self)) for name, formula in self._FORMULAS.items()}
        return exact | {name: read() for name, read in self._binned().items()}

    def _figures(self) -> dict[str, Any]:
        """The metrics and their bounds, for JSON."""
        estimates = self._estimates()
        return {
            "metrics": {name: finite(estimate.value) for name, estimate in estimates.items()},
            "bounds": {name: list(map(finite, estimates[name][1:])) for name in self._BINNED},
        }

    def _update_many(self, given: Mapping[str, Any], **optional: object) -> None:
        given = {**given, **{field: each for field, each in optional.items() if each is not None}}
        columns = checked_columns(given.items(), as_they_are=self._COMPOUND)
        faults: Faults = {}
        events = self._read_columns(
            dict(zip(given, columns, strict=True)), faults, as_records=False
        )
        raise_first(faults)
        self._add_rows(*events.columns)


def checked_columns(
    given: Collection[tuple[str, Any]], as_they_are: Container[str] = ()
) -> list[Any]:
    columns = [x if field in as_they_are else as_column(field, x) for field, x in given]
    if len({len(column) for column in columns}) > 1:
        lengths = (f"{field} has {len(x)}" for (field, _), x in zip(given, columns, strict=True))
        raise InvalidEvent(f"the columns differ in length: {', '.join(lengths)}")
    return columns


def raise_first(faults: Faults) -> None:
    if faults:
        others = f" ({len(faults):,} rows are invalid)" if len(faults) > 1 else ""
        raise InvalidEvent(f"row {min(faults)}: {faults[min(faults)]}{others}")


def check_same(settings: Mapping[str, Any], others: Mapping[str, Any]) -> None:
    for key, own in settings.items():
        if others[key] != own:
            raise ValueError(f"cannot merge: {key} is {own!r} here and {others[key]!r} there")


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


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


def checked_share(name: str, value: object) -> float:
    if not 0 <= (share := checked_number(name, value)) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, got {share}")
    return share


def score_notes(is_scored: bool, unscored: int, improbable: int) -> list[str]:
    notes = []
    if not is_scored:
        notes.append("No event had a y_score, so the losses and ranking metrics are undefined.")
    elif unscored:
        left_out = counted(unscored, "event")
        notes.append(f"The losses and ranking metrics leave out {left_out} without a y_score.")
    if improbable:
        notes.append(
            f"With a score outside [0, 1] in {counted(improbable, 'event')}, the scores are not "
            "probabilities, so the losses and calibration are undefined."
        )
    return notes
