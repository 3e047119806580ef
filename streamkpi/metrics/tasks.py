"""Finds a task's metrics by name."""

from typing import Any

from streamkpi.errors import shown
from streamkpi.metrics import envelope
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.multiclass import MulticlassMetrics
from streamkpi.metrics.multilabel import MultilabelMetrics
from streamkpi.metrics.regression import RegressionMetrics

TASKS: dict[str, type[Metrics]] = {
    kind._TASK: kind
    for kind in (BinaryMetrics, MulticlassMetrics, MultilabelMetrics, RegressionMetrics)
}


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """The accumulator that `to_bytes` saved. Raises ValueError if the bytes are damaged."""
    contents = envelope.unseal(data)
    if contents.task not in TASKS:
        raise ValueError(f"these bytes are of an unknown task, {shown(contents.task)}")
    try:
        metrics = TASKS[contents.task](**contents.settings)
        metrics._merge_dump(contents.sums, contents.histogram)
    except (ValueError, TypeError) as error:
        raise ValueError(f"these bytes are damaged: {error}") from None
    return metrics
