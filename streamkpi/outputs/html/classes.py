"""A classifier's confusion matrix, and its classes with the worst first."""

import heapq
import math
from typing import Any

from streamkpi.metrics.base import Figures, Metrics
from streamkpi.metrics.classification.classifier import whole
from streamkpi.metrics.classification.many_classes import ManyClassMetrics
from streamkpi.outputs.html.charts import UNIT, axis, chart, series
from streamkpi.outputs.text.classification import commonest_mistakes, is_defined, worst_classes

_WIDEST_MATRIX = 20
_MOST_LISTED = 50
_MOST_POINTS = 2000
_COLUMNS = ("precision", "recall", "f1", "roc_auc")


def class_figures(summary: Figures, metrics: Metrics) -> dict[str, Any] | None:
    if not isinstance(metrics, ManyClassMetrics):
        return None
    classes, confusion = summary["classes"], summary.get("confusion")
    if confusion:
        table = matrix(**confusion) if len(confusion["labels"]) <= _WIDEST_MATRIX else None
    else:
        cells = metrics.cells()
        sums = [whole(math.fsum(cell[at] for cell in cells)) for at in range(4)]
        table = matrix(["absent", "present"], [sums[:2], sums[2:]])
    return {
        "matrix": table,
        "mistakes": commonest_mistakes(confusion, _MOST_LISTED) if confusion else [],
        "worst": {name: classes[name] for name in worst_classes(classes, _MOST_LISTED)},
        "count": len(classes),
        "columns": [name for name in _COLUMNS if is_defined(classes, name)],
        "scatter": None if confusion else _scatter(classes),
    }


def with_class_first(summary: Figures, name: str | None) -> Figures:
    """For the curves, which take only the worst classes: this one ranks below any real F1."""
    classes = summary["classes"]
    return summary | {"classes": classes | {name: classes[name] | {"f1": -1.0}}}


def matrix(labels: list[str], counts: list[list[float]]) -> dict[str, Any]:
    """Each cell is a count and its share of the row, which sets the shade."""
    rows = [
        [(count, (count or 0) / (sum(filter(None, row)) or 1)) for count in row] for row in counts
    ]
    return {"labels": labels, "rows": rows}


def _scatter(classes: Figures) -> dict[str, Any]:
    known = (name for name, x in classes.items() if None not in (x["precision"], x["recall"]))
    names = heapq.nlargest(_MOST_POINTS, known, key=lambda name: classes[name]["support"] or 0)
    x, y = ([classes[name][key] for name in names] for key in ("recall", "precision"))
    points = series("label", x, y, kind="points", text=names)
    return chart(axis("recall", range=UNIT), axis("precision", range=UNIT), points)
