"""Adds sampling intervals to a pane's figures. Scrapes and exports go without."""

from dataclasses import replace

from streamkpi.analysis.intervals import intervals_of
from streamkpi.metrics.base import Figures
from streamkpi.state.components import EventWeights
from streamkpi.state.panes import Pane
from streamkpi.store.pane_table import Selection
from streamkpi.store.store import Store


def with_weights(store: Store, selection: Selection) -> Selection:
    """Also selects what the intervals of weighted events need."""
    if not store.config.fields.weight:
        return selection
    return replace(selection, components=[*selection.components, EventWeights.TYPE])


def with_intervals(store: Store, pane: Pane, figures: Figures) -> Figures:
    """`figures` are the pane's."""
    share: float | None = 1
    if store.config.fields.weight:
        # Panes that an earlier release wrote may not say how the weights vary.
        weights = pane.get(EventWeights)
        is_known = weights and weights.sums.events >= pane.labelled
        share = weights.sums.effective_share if weights and is_known else None
    return figures | {"intervals": intervals_of(pane.metrics, figures, share)}
