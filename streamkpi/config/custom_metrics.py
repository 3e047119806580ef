"""The keys of [[metrics]]: metrics that the user defines by an expression."""

import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

from streamkpi.config import rules
from streamkpi.config.expressions import Node, Operand, canonical, operands_in, parse
from streamkpi.config.table import Table
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.task import TASKS, Metric, Task, ValueType

# Rules, exports and Prometheus have these names beside those of the metrics.
RESERVED = frozenset(
    (
        *(rules.COVERAGE, rules.REJECTED, rules.PREDICTIONS, rules.POSITIVE_RATE),
        *(rules.MEAN_PREDICTION, rules.MISSING_SHARE, rules.PSI),
        *("model", "window", "window_start", "window_end", "segment", "segment_value", "mature"),
        *("events", "rough_low", "rough_high", "records", "records_total", "predictions_total"),
        *("traffic_predictions", "traffic_positive_rate", "traffic_mean_prediction"),
        *("pending_labels", "early_labels", "running", "failed", "checkpoint_age_seconds"),
        *("last_event_timestamp_seconds", "last_label_timestamp_seconds", "source_up"),
        *("lag_records", "lag_bytes", "alert_state", "alert_muted", "undelivered_messages"),
        "rule_lag_seconds",
    )
)


def _check_name(name: str) -> None:
    if not re.fullmatch("[a-zA-Z][a-zA-Z0-9_]{0,63}", name):
        raise ValueError(f"give a letter and then up to 63 letters, digits or _, got {shown(name)}")


class CustomMetric(Table, frozen=True):
    name: Annotated[str, _check_name]
    sum: Annotated[str, parse] | None = None
    mean: Annotated[str, parse] | None = None
    better: Literal["higher", "lower"] | None = None

    def __post_init__(self) -> None:
        if (self.sum is None) == (self.mean is None):
            raise ValueError("give exactly one of sum and mean")
        super().__post_init__()

    @property
    def is_sum(self) -> bool:
        return self.sum is not None

    @property
    def tree(self) -> Node:
        return parse(self.sum or self.mean or "")

    @property
    def key(self) -> str:
        """What its sums are stored under, so that another definition never finds them."""
        return _key_of(self)

    @property
    def reads_labels(self) -> bool:
        """If it does not, every prediction counts as soon as it is read."""
        return any(x.is_role and x.name == "y_true" for x in operands_in(self.tree))

    def definition(self) -> dict[str, Any]:
        """For JSON."""
        return self.given() | {"better": self.better}

    def as_metric(self) -> Metric:
        return Metric(self.name, None, self.better, group=None, is_total=self.is_sum)


@lru_cache(1024)
def _key_of(metric: CustomMetric) -> str:
    definition = f"{metric.name} {metric.is_sum} {canonical(metric.tree)}"
    return hashlib.sha256(definition.encode()).hexdigest()[:16]


def task_of(figures: Mapping[str, Any]) -> Task:
    """The task of a summary or a comparison, with the custom metrics that it defines."""
    keys, listed = CustomMetric.__struct_fields__, figures.get("custom_metrics", ())
    metrics = (CustomMetric(**{key: each.get(key) for key in keys}) for each in listed)
    return TASKS[figures["task"]].extended([metric.as_metric() for metric in metrics])


def field_operands(metrics: Iterable[CustomMetric]) -> list[Operand]:
    """All that the metrics read of a record, besides the task's roles."""
    found = (x for metric in metrics for x in operands_in(metric.tree) if not x.is_role)
    return list(dict.fromkeys(found))


def check_custom_metrics(metrics: Sequence[CustomMetric], task: Task, has_batches: bool) -> None:
    """`has_batches` is whether the task's own fields split a record into rows."""
    for at, metric in enumerate(metrics):
        name, place = metric.name, f"metrics[{at}]"
        if name in (other.name for other in metrics[:at]):
            raise ConfigError(f"{place}.name: give each metric its own name, got {shown(name)}")
        if name in task.metrics or name in RESERVED or name.startswith(rules.ESTIMATE):
            raise ConfigError(f"{place}.name: {shown(name)} is taken by a built-in figure")
        for operand in operands_in(metric.tree):
            for cause in _misfits(operand, task, has_batches):
                key = "sum" if metric.is_sum else "mean"
                raise ConfigError(f"{place}.{key}: {cause}")


def _misfits(operand: Operand, task: Task, has_batches: bool) -> Iterator[str]:
    name = operand.name
    if not operand.is_role:
        if "[*]" in name and not has_batches:
            yield f"{shown(name)} would split each record into rows, which the other fields do not"
        return
    kind = task.roles.get(name)
    if kind is None:
        yield f"the task {task.name!r} has no {name}. For a field of that name, write `{name}`"
    elif kind not in (ValueType.NUMBER, ValueType.CLASS, ValueType.QUANTILES):
        yield f"in the task {task.name!r}, {name} is not a single value"
    elif operand.text is not None and (kind is not ValueType.CLASS or task.has_positive_class):
        holds = "1 for the positive class, or else 0" if kind is ValueType.CLASS else "a number"
        yield f"{name} is {holds}, so it never equals the text {shown(operand.text)}"
