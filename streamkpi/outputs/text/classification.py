"""A classification report in Weka's layout."""

import heapq
import math
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from streamkpi.metrics.base import Figures
from streamkpi.metrics.classification.averages import mean
from streamkpi.metrics.classification.classifier import OWN_SHARES
from streamkpi.outputs.text.formatting import UNDEFINED, amount, new_table, number, short_name

_COLUMNS = {
    "TP rate": "recall",
    "FP rate": "fpr",
    "prec.": "precision",
    "recall": "recall",
    "F-measure": "f1",
    "MCC": "mcc",
    "ROC area": "roc_auc",
    "PRC area": "average_precision",
}
_MOST_CLASSES = 30
_WIDEST_MATRIX = 12
_SHORT_LIST = 15


def classification_report(summary: Figures) -> Iterator[RenderableType]:
    confusion = summary.get("confusion")
    cells = _cells(confusion) if confusion else []
    if confusion:
        yield _overall_table(summary, cells)
    if summary["classes"]:
        yield _by_class(summary["classes"])
    if confusion:
        is_small = len(confusion["labels"]) <= _WIDEST_MATRIX
        yield _matrix(confusion) if is_small else _mistakes_table(confusion, cells)


def worst_classes(classes: Figures, most: int) -> list[str]:
    """The classes with the lowest F1. Among equals, the one with more events comes first."""
    return heapq.nsmallest(
        most, classes, key=lambda name: (classes[name]["f1"] or 0, -(classes[name]["support"] or 0))
    )


def is_defined(classes: Figures, metric: str) -> bool:
    return any(each.get(metric) is not None for each in classes.values())


def commonest_mistakes(confusion: Figures, most: int) -> list[Any]:
    mistakes = (cell for cell in _cells(confusion) if cell[0] != cell[1])
    return heapq.nlargest(most, mistakes, key=lambda cell: cell[2])


def _cells(confusion: Figures) -> list[Any]:
    """The true label, the predicted label and the weight of each cell that is not 0."""
    if "cells" in confusion:
        return list(confusion["cells"])
    labels = confusion["labels"]
    return [
        (truth, predicted, weight)
        for truth, row in zip(labels, confusion["counts"], strict=True)
        for predicted, weight in zip(labels, row, strict=True)
        if weight
    ]


def _overall_table(summary: Figures, cells: list[Any]) -> RenderableType:
    correct = sum(weight for truth, predicted, weight in cells if truth == predicted)
    wrong = sum(weight for truth, predicted, weight in cells if truth != predicted)
    columns = Column(style="cyan"), Column(justify="right"), Column(justify="right")
    grid = Table.grid(*columns, padding=(0, 2))
    for title, weight in (("Correctly classified", correct), ("Incorrectly classified", wrong)):
        grid.add_row(title, amount(weight), _percent(weight / (correct + wrong) if cells else None))
    grid.add_row("Kappa", number(summary["metrics"]["kappa"]))
    errors = summary["probability_errors" if "probability_errors" in summary else "metrics"]
    if errors["probability_mae"] is not None:
        grid.add_row("Mean absolute error", number(errors["probability_mae"]))
        grid.add_row("Root mean squared error", number(errors["probability_rmse"]))
        grid.add_row("Relative absolute error", _percent(errors["rae"]))
        grid.add_row("Root relative squared error", _percent(errors["rrse"]))
        if "probability_errors" in summary:  # binary, which takes no prior and has no note on it
            return Group(grid, Text(OWN_SHARES, "dim"))
    return grid


def _by_class(classes: Figures) -> RenderableType:
    undefined = [area for area in ("roc_auc", "average_precision") if not is_defined(classes, area)]
    columns = {title: key for title, key in _COLUMNS.items() if key not in undefined}
    names = worst_classes(classes, _SHORT_LIST) if len(classes) > _MOST_CLASSES else list(classes)
    titles = (title.replace(" ", "\n").replace("-", "-\n") for title in columns)
    table = new_table(["class", "support", *titles])
    for name in names:
        rates = (_rate(classes[name][key]) for key in columns.values())
        table.add_row(Text(short_name(name)), amount(classes[name]["support"]), *rates)
    supports = [each["support"] or 0 for each in classes.values()]
    averages = (_averaged(classes, key, supports) for key in columns.values())
    table.add_row("weighted avg", amount(sum(supports)), *map(_rate, averages), style="bold")
    if len(names) == len(classes):
        return table
    caption = f"The worst {len(names)} of {len(classes):,} classes by F-measure. JSON has them all."
    return Group(table, Text(caption, "dim"))


def _averaged(classes: Figures, metric: str, supports: list[float]) -> float | None:
    values = [each[metric] or 0 for each in classes.values()]
    return mean(values, supports) if is_defined(classes, metric) else None


def _matrix(confusion: Figures) -> Table:
    labels = [short_name(label) for label in confusion["labels"]]
    if sum(map(len, labels)) <= 40:
        names = headers = labels
    else:
        headers = list("abcdefghijkl"[: len(labels)])
        names = [f"{letter} = {label}" for letter, label in zip(headers, labels, strict=True)]
    rows = ([name, *map(amount, row)] for name, row in zip(names, confusion["counts"], strict=True))
    return new_table(["true \\ predicted", *headers], rows)


def _mistakes_table(confusion: Figures, cells: list[Any]) -> RenderableType:
    mistakes = sum(truth != predicted for truth, predicted, _ in cells)
    if not mistakes:
        return Text("No class was confused with another.")
    table = new_table(["true", "predicted", "count"])
    for truth, predicted, weight in commonest_mistakes(confusion, _SHORT_LIST):
        table.add_row(Text(short_name(truth)), Text(short_name(predicted)), amount(weight))
    caption = f"The commonest {table.row_count} of {mistakes:,} confusions. JSON has them all."
    return Group(table, Text(caption, "dim"))


def _rate(value: float | None) -> str:
    return UNDEFINED if value is None or math.isnan(value) else f"{value:z.3f}"


def _percent(share: float | None) -> str:
    return UNDEFINED if share is None else f"{share:.4%}"
