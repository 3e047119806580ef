"""What a window's overall pane keeps for explanations, estimates and a challenger."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.analysis.ledger import Ledger
from streamkpi.config.schema import Config
from streamkpi.ingest.events import FieldValues
from streamkpi.metrics.base import Validated
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.inputs.columns import Floats
from streamkpi.metrics.task import Columns, select_rows
from streamkpi.state.panes import EVENTS, WEIGHTS, Pane, loss_ledger


@dataclass(frozen=True)
class Context:
    """What records hold besides their events. Each has an item for every row."""

    observed: Mapping[str, FieldValues] = field(default_factory=dict)
    challenger: Validated | None = None  # its `labelled` are the rows in which it has an output


def add_scores(pane: Pane, columns: Columns) -> None:
    """Of a binary model's predictions, with a label or without."""
    scores, weights = columns["y_score"], columns["weight"]
    assert isinstance(pane.metrics, BinaryMetrics)
    if scores is None:
        return
    masses = np.where(np.isnan(scores), 0.0, 1.0 if weights is None else weights)
    flagged = masses * pane.metrics.predicts_positive(columns)
    pane.ledger_of_scores().numbers.add(scores, masses - flagged, flagged)
    _count_weights(pane.ledger_of_scores(), masses[~np.isnan(scores)])


def add_outcomes(pane: Pane, config: Config, columns: Columns, context: Context, rows: Any) -> None:
    """`columns` are the labelled events of these `rows` of the context."""
    weights = np.ones(len(rows)) if columns["weight"] is None else columns["weight"]
    if config.fields.weight:
        _count_weights(pane.ledger(WEIGHTS), weights)
    for loss in config.feature_losses():
        losses = pane.metrics.task.loss(loss).of_events(pane.metrics, columns)
        masses = np.where(np.isnan(losses), 0.0, weights)
        sums = np.minimum(masses, 1e200) * np.nan_to_num(losses)
        for name in filter(context.observed.__contains__, config.features):
            context.observed[name][rows].weigh(pane.ledger(loss_ledger(loss, name)), masses, sums)
    if (challenger := context.challenger) is not None and config.fields.challenger:
        assert challenger.labelled is not None
        has_output = challenger.labelled[rows]
        own = select_rows(columns, has_output)
        theirs = {**select_rows(challenger.columns, rows[has_output]), "y_true": own["y_true"]}
        pane.comparison(config.fields.challenger).add_validated(own, theirs)


def worth(ledger: Ledger | None) -> float:
    """The share of their number that events of these weights are worth as evidence (Kish)."""
    sums = ledger.categories if ledger else {}
    (total, squares), (count, _) = (sums.get(name, (0, 0)) for name in (WEIGHTS, EVENTS))
    return min(total / squares * total / count, 1) if 0 < squares < np.inf else 1


def _count_weights(ledger: Ledger, weights: Floats) -> None:
    with np.errstate(over="ignore"):
        sums = float(weights.sum()), float(np.square(weights).sum())  # `@` wakes BLAS's threads
    ledger.add_categories([(WEIGHTS, sums), (EVENTS, (len(weights), 0))])
