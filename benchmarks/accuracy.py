"""How far the binned metrics are from the exact ones on a million events, beside River's."""

import numpy as np
from river import metrics as river
from river import stats
from sklearn.metrics import roc_auc_score

from streamkpi import BinaryMetrics, RegressionMetrics
from support import shapes


def report() -> None:
    print("| Scores | ROC AUC error | Width of the bound | River's error |\n|---|---|---|---|")
    for name in (scores := shapes.SCORES | shapes.HARD_SCORES):
        labels, values = shapes.drawn(scores, name)
        ours, peer = BinaryMetrics(), river.ROCAUC()
        ours.update_many(labels, values)
        for label, value in zip(labels.tolist(), values.tolist(), strict=True):
            peer.update(label, value)
        exact = roc_auc_score(labels, values)
        _row(name, ours.get("roc_auc") - exact, ours.bounds("roc_auc"), peer.get() - exact, 1)

    print(
        "\n| Errors | Relative MAD error | Width of the bound | River's error |\n|---|---|---|---|"
    )
    for name in (errors := shapes.ERRORS | shapes.HARD_ERRORS):
        values = shapes.drawn(errors, name)
        ours, peer = RegressionMetrics(), stats.MAD()
        ours.update_many(values, np.zeros(len(values)))
        for value in values.tolist():
            peer.update(value)
        exact = np.median(np.abs(values - np.median(values)))
        _row(name, ours.get("mad") - exact, ours.bounds("mad"), peer.get() - exact, exact or 1)


def _row(name: str, error: float, bounds: tuple[float, float], peer: float, scale: float) -> None:
    figures = (abs(figure) / scale for figure in (error, bounds[1] - bounds[0], peer))
    print(f"| {name} | {' | '.join(f'{figure:.1e}' for figure in figures)} |", flush=True)
