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

OF_SCORES = ("log_loss", "brier", "ece", "probability_mae", "probability_rmse", "rae", "rrse")


def bigger_is_better(task: str, name: str) -> bool:
    if task == "regression":
        return name == "r2"
    return name not in (*OF_SCORES, "fpr", "fnr", "hamming_loss")


def badness(task: str, name: str, value: float) -> float:
    """Rises as the metric gets worse. A mean error is best at 0."""
    return -value if bigger_is_better(task, name) else abs(value)
