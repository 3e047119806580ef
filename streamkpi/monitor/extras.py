"""What a window's overall pane keeps for explanations, estimates and a challenger."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamkpi.analysis.event_losses import Columns, event_losses, predicts_positive
from streamkpi.analysis.ledger import Ledger
from streamkpi.metrics.base import Events
from streamkpi.metrics.columns import Floats
from streamkpi.monitor.config import Config
from streamkpi.monitor.observing import Observed
from streamkpi.monitor.panes import EVENTS, WEIGHTS, Pane, loss_ledger


@dataclass(frozen=True)
class Context:
    """What records hold besides their events. Each has an item for every row."""

    observed: Mapping[str, Observed] = field(default_factory=dict)
    challenger: Events | None = None  # its `labelled` are the rows in which it has an output


def add_scores(pane: Pane, columns: Columns) -> None:
    """Of a binary model's predictions, with a label or without."""
    _, scores, labels, weights = columns
    if scores is None:
        return
    masses = np.where(np.isnan(scores), 0.0, 1.0 if weights is None else weights)
    flagged = masses * predicts_positive(pane.metrics, scores, labels)
    pane.ledger_of_scores().numbers.add(scores, masses - flagged, flagged)
    _count_weights(pane.ledger_of_scores(), masses[~np.isnan(scores)])


def add_outcomes(pane: Pane, config: Config, columns: Columns, context: Context, rows: Any) -> None:
    """`columns` are the labelled events of these `rows` of the context."""
    weights = np.ones(len(rows)) if columns[-1] is None else columns[-1]
    if config.fields.weight:
        _count_weights(pane.ledger(WEIGHTS), weights)
    for loss in config.feature_losses():
        losses = event_losses(pane.metrics, columns, loss)
        masses = np.where(np.isnan(losses), 0.0, weights)
        sums = np.minimum(masses, 1e200) * np.nan_to_num(losses)
        for name in filter(context.observed.__contains__, config.features):
            context.observed[name][rows].weigh(pane.ledger(loss_ledger(loss, name)), masses, sums)
    if (challenger := context.challenger) is not None and config.fields.challenger:
        assert challenger.labelled is not None
        has_output = challenger.labelled[rows]
        own = chosen(columns, has_output)
        theirs = (own[0], *chosen(challenger.columns[1:], rows[has_output]))
        pane.comparison(config.fields.challenger)._add(own, theirs)


def worth(ledger: Ledger | None) -> float:
    """The share of their number that events of these weights are worth as evidence (Kish)."""
    sums = ledger.categories if ledger else {}
    (total, squares), (count, _) = (sums.get(name, (0, 0)) for name in (WEIGHTS, EVENTS))
    return min(total / squares * total / count, 1) if 0 < squares < np.inf else 1


def _count_weights(ledger: Ledger, weights: Floats) -> None:
    with np.errstate(over="ignore"):
        sums = float(weights.sum()), float(np.square(weights).sum())  # `@` wakes BLAS's threads
    ledger.add_categories([(WEIGHTS, sums), (EVENTS, (len(weights), 0))])


def chosen(columns: Columns, rows: Any) -> Columns:
    return tuple(None if column is None else column[rows] for column in columns)
