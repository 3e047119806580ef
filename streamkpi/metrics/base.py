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
from streamkpi.errors import InvalidEvent, counted, shown
from streamkpi.metrics import envelope
from streamkpi.metrics.estimate import Estimate
from streamkpi.metrics.inputs.columns import RowErrors, as_column
from streamkpi.metrics.task import Columns, Task

Figures: TypeAlias = dict[str, Any]  # fit for JSON

DEFAULT_BINS = 16384
FEWEST_BINS, MOST_BINS = 2, 2**24


NO_PREDICTION = "y_score and y_pred are both missing"
ALL_WEIGHTLESS = "Every event weighs 0, so no metric is defined."


class Validated(NamedTuple):
    """Validated columns, and the rows among them that have a label."""

    columns: Columns
    labelled: NDArray[np.bool_] | None = None  # None for all of them


class Metrics(Accumulator):
    """Only the members that the manual lists are public. The others serve the engine."""

    task: ClassVar[Task]  # set by `register`
    settings: dict[str, Any]
    _add_rows: Callable[..., None]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__.startswith("streamkpi."):  # a user's subclass inherits as ever
            adopt(cls, "update")
            adopt(cls, "get")

    def get(self, name: str) -> float:
        """One metric. NaN where it is undefined."""
        formula = self.task.formulas.get(name)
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
        if not isinstance(other, Metrics) or other.task is not self.task:
            raise ValueError(f"cannot merge {type(other).__name__} into {type(self).__name__}")
        check_same(self.settings, other.settings)
        self._merge(other)
        return self

    def to_bytes(self) -> bytes:
        """The whole state, versioned and checksummed, for `streamkpi.from_bytes`."""
        return envelope.seal(envelope.Contents(self.task.name, self.settings, *self.dump()))

    def __repr__(self) -> str:
        figures = ", ".join(f"{name}={self.get(name):.4g}" for name in self.task.headlines)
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
        self.merge_dump(contents.sums, contents.histogram)

    def _configure(self, **settings: Any) -> None:
        raise NotImplementedError

    def empty(self, bins: int | None = None) -> Self:
        """Another with the same settings."""
        empty = type(self).__new__(type(self))
        empty._configure(**self.settings | ({"bins": bins} if bins else {}))
        return empty

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        return {}

    def total_weight(self) -> float:
        """Of all its events."""
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """What a report holds besides the metrics."""
        raise NotImplementedError

    def read_columns(
        self, columns: Mapping[str, Any], row_errors: RowErrors, *, as_records: bool
    ) -> Validated:
        """Checks the columns. Records, unlike arguments, may leave out what they can do without."""
        raise NotImplementedError

    def read_truths(self, column: Any, row_errors: RowErrors) -> Validated:
        """As `read_columns`, for records that hold only y_true."""
        raise NotImplementedError

    def notes(self) -> list[str]:
        """Why a metric is undefined or covers fewer events, and what looks wrong."""
        raise NotImplementedError

    def _estimate(self, name: str) -> Estimate:
        formula = self.task.metric(name).formula
        return Estimate.exact(formula(self)) if formula else self._binned()[name]()

    def _estimates(self) -> dict[str, Estimate]:
        exact = {
            name: Estimate.exact(formula(self)) for name, formula in self.task.formulas.items()
        }
        return exact | {name: read() for name, read in self._binned().items()}

    def figures(self) -> dict[str, Any]:
        """The metrics and their bounds, for JSON."""
        estimates = self._estimates()
        return {
            "metrics": {name: finite(estimate.value) for name, estimate in estimates.items()},
            "bounds": {name: list(map(finite, estimates[name][1:])) for name in self.task.binned},
        }

    def add_columns(self, columns: Columns) -> None:
        """Counts validated events, which all have a label."""
        self._add_rows(*map(columns.__getitem__, self.task.roles))

    def _update_many(self, given: Mapping[str, Any], **optional: object) -> None:
        given = {**given, **{field: each for field, each in optional.items() if each is not None}}
        compound = [role for role, kind in self.task.roles.items() if kind.is_compound]
        columns = checked_columns(given.items(), as_they_are=compound)
        row_errors: RowErrors = {}
        events = self.read_columns(
            dict(zip(given, columns, strict=True)), row_errors, as_records=False
        )
        raise_first(row_errors)
        self.add_columns(events.columns)


def checked_columns(
    given: Collection[tuple[str, Any]], as_they_are: Container[str] = ()
) -> list[Any]:
    columns = [x if field in as_they_are else as_column(field, x) for field, x in given]
    if len({len(column) for column in columns}) > 1:
        lengths = (f"{field} has {len(x)}" for (field, _), x in zip(given, columns, strict=True))
        raise InvalidEvent(f"the columns differ in length: {', '.join(lengths)}")
    return columns


def raise_first(row_errors: RowErrors) -> None:
    if row_errors:
        others = f" ({len(row_errors):,} rows are invalid)" if len(row_errors) > 1 else ""
        raise InvalidEvent(f"row {min(row_errors)}: {row_errors[min(row_errors)]}{others}")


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
