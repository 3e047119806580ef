"""Finds a task's metrics by name."""

from streamkpi.metrics.base import Metrics
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.multiclass import MulticlassMetrics
from streamkpi.metrics.multilabel import MultilabelMetrics
from streamkpi.metrics.regression import RegressionMetrics

TASKS: dict[str, type[Metrics]] = {
    kind._TASK: kind
    for kind in (BinaryMetrics, MulticlassMetrics, MultilabelMetrics, RegressionMetrics)
}
