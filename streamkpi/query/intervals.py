"""Adds sampling intervals to a pane's figures. Scrapes and exports go without."""

import math
from dataclasses import replace

from streamkpi.analysis.intervals import interval_of_mean, intervals_of
from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.metrics.base import Figures
from streamkpi.state.components import EventWeights
from streamkpi.state.custom.component import ValueSums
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
    intervals = intervals_of(pane.metrics, figures, share)
    for metric in store.config.metrics:
        intervals[metric.name] = _of_custom(metric, pane.custom_sums(metric.key), share)
    return figures | {"intervals": intervals}


def _of_custom(metric: CustomMetric, sums: ValueSums, share: float | None) -> list[float] | None:
    """A sum's is for this many events: it does not allow for chance in the traffic."""
    if not share:
        return None
    size, extremes = sums.events * share, (sums.least, sums.greatest)
    ends = interval_of_mean(sums.mean, sums.variance, size, extremes, is_share=sums.is_share)
    low, high = (end * sums.weight if metric.is_sum else end for end in ends)
    value = sums.value_of(metric)
    return [min(low, value), max(high, value)] if math.isfinite(low + value + high) else None
