"""What the metrics of every task have in common."""

import copyreg
import html
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np

from streamkpi.accumulators.accumulator import Accumulator, adopt
from streamkpi.errors import InvalidEvent, counted
from streamkpi.metrics import envelope
from streamkpi.metrics.estimate import Estimate
from streamkpi.metrics.inputs.arguments import (
    check_same,
    checked_columns,
    checked_whole,
    raise_first,
)
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.columns import Mask, RowErrors, as_column, read_numbers, read_weights
from streamkpi.metrics.inputs.matrices import as_matrix
from streamkpi.metrics.task import Columns, Task, ValueType
from streamkpi.metrics.values import read_number, read_target
from streamkpi.threads import map_on_two_threads

Figures: TypeAlias = dict[str, Any]  # fit for JSON

DEFAULT_BINS = 16384
FEWEST_BINS, MOST_BINS = 2, 2**24
_LONG_ARRAY, _SLICE = 2**20, 2**16  # rows

NO_PREDICTION = "y_score and y_pred are both missing"


class Validated(NamedTuple):
    """Validated columns, and the rows among them that have a label."""

    columns: Columns
    labelled: Mask | None = None  # None for all of them


class Metrics(Accumulator):
    """The base of each task's accumulator. Only the members that the manual lists are public.

    A subclass takes its `settings` as arguments, and has `total_weight`. Unless a compiled kernel
    supplies them, it also defines `add_columns`, `_merge`, `dump` and `merge_dump`.
    """

    task: ClassVar[Task]  # set by `register`
    settings: dict[str, Any] = {}  # noqa: RUF012 (replaced, and never changed in place)
    _add_rows: Callable[..., None]  # the kernel's, which takes a validated column for each role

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
        width = max(map(len, self.task.metrics))
        rows = (f"  {name:{width}}  {value}" for name, value in self._estimates().items())
        return "\n".join([type(self).__name__, *rows])

    def _repr_html_(self) -> str:
        estimates = self._estimates().items()
        rows = "".join(f"<tr><th>{name}</th><td>{value}</td></tr>" for name, value in estimates)
        return f"<table><caption>{html.escape(type(self).__name__)}</caption>{rows}</table>"

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), self.to_bytes()  # type: ignore[attr-defined]

    def __setstate__(self, data: bytes) -> None:
        contents = envelope.unseal(data)
        self.task.accumulator.__init__(self, **contents.settings)
        self.merge_dump(contents.sums, contents.histogram)

    def empty(self, bins: int | None = None) -> Self:
        """A new accumulator with the same settings. `bins` applies only where the task has bins."""
        settings = self.settings | ({"bins": bins} if bins and self.task.binned else {})
        empty = type(self).__new__(type(self))
        self.task.accumulator.__init__(empty, **settings)  # a user's subclass may take others
        return empty

    def total_weight(self) -> float:
        raise NotImplementedError

    def details(self) -> dict[str, Any]:
        """What a report holds besides the metrics."""
        return {}

    def notes(self) -> list[str]:
        """Why a metric is undefined or covers fewer events, and what looks wrong."""
        if self.total_weight():
            return self._notes()
        return ["Every event weighs 0, so no metric is defined."] if self.get("count") else []

    def _notes(self) -> list[str]:
        """The task's own notes. Some event has a weight above 0."""
        return []

    def read_columns(
        self, columns: Columns, row_errors: RowErrors, *, as_records: bool
    ) -> Validated:
        """Validates each role by its value type.

        A record, unlike an argument, may lack its label, and all but one of its outputs.
        """
        reader, outputs = self._reader(as_records=as_records), self.task.outputs
        checked: dict[str, Any] = {}
        present: dict[str, Any] = {}
        for role in self.task.roles:
            if role == "weight":
                checked[role] = read_weights(columns.get(role), row_errors)
            elif role in columns:
                optional = as_records and outputs != (role,)
                read = self._read_role(role, columns[role], reader, row_errors, optional)
                checked[role], present[role] = read
            else:
                checked[role] = self._absent_column(len(columns["y_true"]))
        if len(outputs) > 1 and (labelled := present["y_true"]) is not None:
            has_output = np.zeros(len(labelled), np.bool_)
            for role in present.keys() & outputs:
                has_output |= present[role]
            for row in np.flatnonzero(~has_output).tolist():
                row_errors.setdefault(row, NO_PREDICTION)
        return Validated(checked, present["y_true"])

    def read_truths(self, column: Any, row_errors: RowErrors) -> Validated:
        """As `read_columns`, for records that hold only y_true."""
        reader = self._reader(as_records=True)
        truth, labelled = self._read_role("y_true", column, reader, row_errors, True)
        return Validated({"y_true": truth}, labelled)

    def _read_role(
        self, role: str, column: Any, reader: ClassReader, errors: RowErrors, optional: bool
    ) -> tuple[Any, Mask | None]:
        """The validated column, and the rows that have a value (None if they all must)."""
        value_type = self.task.roles[role]
        if value_type is ValueType.NUMBER:
            read = read_target if optional and role == "y_true" else read_number
            values = read_numbers(role, column, errors, optional=optional, read=read)
            return values, ~np.isnan(values) if optional else None
        if value_type is ValueType.CLASS_SET:
            return reader.label_sets(role, column, errors, optional=optional)
        read_classes = reader.labels if value_type is ValueType.CLASS else reader.mappings
        rows = read_classes(role, column, errors, optional=optional)
        return rows, rows.is_filled

    def as_output(self, field: str, values: Any, classes: Any = None) -> Any:
        """One model's outputs, from an argument that may be a table."""
        if self.task.roles.get("y_score") is ValueType.CLASS_SCORES:
            return as_matrix(field, values, classes)
        return as_column(field, values)

    @property
    def outputs_may_differ(self) -> bool:
        """Whether `find_unlike` can find anything."""
        return False

    def find_unlike(self, first: Columns, second: Columns, row_errors: RowErrors) -> None:
        """Refuses the rows in which two models' valid outputs cannot be compared."""

    def _absent_column(self, size: int) -> Any:
        """What `add_columns` gets for a role that the input lacks."""
        return None

    def _reader(self, *, as_records: bool = False) -> ClassReader:
        return ClassReader((), math.inf)

    def _binned(self) -> Mapping[str, Callable[[], Estimate]]:
        """How to estimate each metric that has no formula."""
        return {}

    def _estimate(self, name: str) -> Estimate:
        formula = self.task.metric(name).formula
        return Estimate.exact(formula(self)) if formula else self._binned()[name]()

    def _estimates(self) -> dict[str, Estimate]:
        formulas = self.task.formulas.items()
        exact = {name: Estimate.exact(formula(self)) for name, formula in formulas}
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
        if given.keys().isdisjoint(self.task.outputs):
            raise InvalidEvent(NO_PREDICTION)
        compound = [role for role, kind in self.task.roles.items() if kind.is_compound]
        columns = dict(zip(given, checked_columns(given.items(), compound), strict=True))
        if (counts := self._count_arrays(columns)) is not None:
            self._merge(counts)
            return
        row_errors: RowErrors = {}
        events = self.read_columns(columns, row_errors, as_records=False)
        raise_first(row_errors)
        self.add_columns(events.columns)

    def _count_arrays(self, columns: Columns) -> Self | None:
        """Counts long arrays on two threads. None for other columns, or if a row is invalid."""
        size = len(columns["y_true"])
        if size < _LONG_ARRAY or any(kind.is_compound for kind in self.task.roles.values()):
            return None
        if not all(isinstance(x, np.ndarray) for x in columns.values()):
            return None
        halves = [(0, size // 2), (size // 2, size)]
        first, second = map_on_two_threads(lambda rows: self._count_rows(columns, *rows), halves)
        return None if first is None or second is None else first.merge(second)

    def _count_rows(self, columns: Columns, start: int, end: int) -> Self | None:
        """Each slice is checked and counted while it is in the CPU's cache."""
        counts = self.empty()
        row_errors: RowErrors = {}
        for at in range(start, end, _SLICE):
            rows = {role: column[at : min(at + _SLICE, end)] for role, column in columns.items()}
            events = self.read_columns(rows, row_errors, as_records=False)
            if row_errors:
                return None
            counts.add_columns(events.columns)
        return counts


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def checked_bins(bins: object) -> int:
    return checked_whole("bins", bins, FEWEST_BINS, MOST_BINS)
