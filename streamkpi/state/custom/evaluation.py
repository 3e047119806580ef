"""Evaluates custom metrics' expressions on Arrow columns, in which a null is a missing value."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.analysis.comparison import SIDES
from streamkpi.config.custom_metrics import CustomMetric, field_operands
from streamkpi.config.expressions import Node, Operand, Operation, operands_in
from streamkpi.config.quantile_columns import level_read_by
from streamkpi.config.schema import Config
from streamkpi.ingest.arrays import from_numpy
from streamkpi.ingest.events import LACKING, Events
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.inputs.forecasts import by_levels
from streamkpi.metrics.task import TASKS, Columns, ValueType
from streamkpi.metrics.values import class_name

_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}
_COMPARISONS = {
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def side_key(metric: CustomMetric, side: str, challenger: str) -> str:
    """What one model's sums are stored under, over the events that a comparison covers."""
    return f"{metric.key} {side} {challenger}"


class CustomEvaluator:
    def __init__(self, config: Config) -> None:
        self._metrics: Sequence[CustomMetric] = config.metrics
        self._template, self._challenger = config.new_metrics(bins=2), config.fields.challenger
        self._outputs = dict(_outputs_read(config)) if self._challenger else {}

    def with_values(self, events: Events) -> Events:
        """Adds the values of the metrics that count these events, all or none of them labelled."""
        has_labels = events.labelled is None
        rows = _Rows(self._template, events.columns, events.operands, len(events))
        values = {
            metric.key: rows.values(metric.tree)
            for metric in self._metrics
            if (has_labels if metric.reads_labels else events.are_new)
        }
        if has_labels and events.challenger:
            values |= self._compared(events)
        return replace(events, custom=values, operands={})

    def _compared(self, events: Events) -> Iterator[tuple[str, Floats]]:
        """An event counts for both models or for neither."""
        assert events.challenger
        outputs, has_output = events.challenger
        assert has_output is not None
        columns = {**outputs, "y_true": events.columns["y_true"]}
        models = [self._of_model(events, own) for own in (events.columns, columns)]
        for metric in self._metrics:
            both = np.stack([each.values(metric.tree) for each in models])
            both[:, ~np.isfinite(both).all(axis=0)] = LACKING
            both[:, ~has_output] = np.nan
            for side, own in zip(SIDES, both, strict=True):
                yield side_key(metric, side, self._challenger or ""), own

    def _of_model(self, events: Events, columns: Columns) -> "_Rows":
        """A field that holds either model's output stands for that of the one being scored."""
        operands = dict(events.operands)
        for key, read in self._outputs.items():
            if (own := read(columns)) is None:
                own = np.full(len(events), np.nan)
            operands[key] = np.where(np.isnan(own), LACKING, own)
        return _Rows(self._template, columns, operands, len(events))


def _outputs_read(config: Config) -> Iterator[tuple[str, Callable[[Columns], Floats | None]]]:
    """Each operand that is an output by its field's name, and how to read it of any model."""
    task = TASKS[config.task]
    role = "y_pred" if task.predicts_quantiles else task.numeric_output
    fields = [x for x in (config.metric_fields().get(role or ""), config.fields.challenger) if x]
    for operand, field in product(field_operands(config.metrics), fields):
        if operand.text is not None or not role:
            continue
        if task.predicts_quantiles and (level := level_read_by(operand.name, field, config.levels)):
            yield operand.key, partial(_at_level, level)
        elif operand.name == field:
            yield operand.key, task.predicted_numbers


def _at_level(level: float, columns: Columns) -> Floats:
    values = np.full(len(columns["y_pred"]), np.nan)
    for rows, levels, found in by_levels(columns["y_pred"]):
        if level in levels:
            values[rows] = found[:, levels.index(level)]
    return values


class _Rows:
    """One model's events."""

    def __init__(
        self, template: Metrics, columns: Columns, operands: Mapping[str, Floats], size: int
    ) -> None:
        self._template, self._columns, self._size = template, columns, size
        self._operands = operands
        self._read: dict[Operand, Any] = {}

    def values(self, tree: Node) -> Floats:
        """The expression's value for each event, in the form of `Events.custom`."""
        values = np.asarray(self._evaluate(tree))
        values = np.where(np.isnan(values), LACKING, values)
        for operand in {x for x in operands_in(tree) if not x.is_role}:
            values[np.isnan(self._field(operand))] = np.nan
        return values

    def _evaluate(self, node: Node) -> Any:
        if isinstance(node, Operation):
            return self._apply(node)
        if not isinstance(node, Operand):
            return _nullable(np.full(self._size, node))
        if node not in self._read:
            self._read[node] = _nullable(self._role(node) if node.is_role else self._field(node))
        return self._read[node]

    def _apply(self, node: Operation) -> Any:
        operator, arguments = node
        if operator in ("==", "!=") and all(map(self._is_class, arguments)):
            values = self._numbered_classes(arguments)
        else:
            values = list(map(self._evaluate, arguments))
        if operator in _COMPARISONS:
            return pc.call_function(_COMPARISONS[operator], values).cast(pa.float64())
        if operator in _ARITHMETIC:
            # At each step, or a comparison would hide a division by zero.
            return _nullable(np.asarray(pc.call_function(_ARITHMETIC[operator], values)))
        if operator in ("min", "max"):
            extreme = pc.min_element_wise if operator == "min" else pc.max_element_wise
            return reduce(partial(extreme, skip_nulls=False), values)
        return pc.call_function(operator, values)

    def _field(self, operand: Operand) -> Floats:
        found = self._operands.get(operand.key)
        return np.full(self._size, np.nan) if found is None else found

    def _role(self, operand: Operand) -> Floats:
        if operand.name == "y_pred" and isinstance(self._template, BinaryMetrics):
            column = self._template.predicts_positive(self._columns)
        else:
            column = self._column(operand.name)
        if not isinstance(column, ClassRows):
            return np.full(self._size, np.nan) if column is None else column
        if operand.text is None:
            return _by_class(column, list(map(_as_number, column.names)))
        wanted = class_name(operand.name, operand.text)
        return _by_class(column, [name == wanted for name in column.names])

    def _column(self, role: str) -> Any:
        """A classifier's prediction may follow from its scores, and a forecast's is its middle."""
        if role != "y_pred":
            return self._columns[role]
        numbers, classes = self._template.task.prediction(self._columns)
        return numbers if classes is None else classes

    def _is_class(self, node: Node) -> bool:
        """Whether it is one of many classes, which are known by their names."""
        task = self._template.task
        if not (isinstance(node, Operand) and node.is_role and node.text is None):
            return False
        return task.roles[node.name] is ValueType.CLASS and not task.has_positive_class

    def _numbered_classes(self, roles: Sequence[Any]) -> list[Any]:
        numbers: dict[str, int] = {}
        return [
            _nullable(
                _by_class(column, [numbers.setdefault(x, len(numbers)) for x in column.names])
            )
            for column in (self._column(role.name) for role in roles)
        ]


def _nullable(column: Any) -> Any:
    numbers = np.ascontiguousarray(column, np.float64)
    return from_numpy(pa.float64(), np.isfinite(numbers), numbers)


def _by_class(column: ClassRows, numbers: Sequence[float]) -> Floats:
    values = np.full(len(column), np.nan)
    values[column.is_filled] = np.array(numbers, np.float64)[column.entry_codes()]
    return values


def _as_number(name: str) -> float:
    try:
        return float(name)
    except ValueError:
        return math.nan
