"""A store's thresholds. Each prediction is judged by the one in force when it was read.

Panes hold counts, which a new threshold leaves alone. Only a prediction that waits for its label
is judged later, so it waits with its decision in `y_pred`.
"""

from dataclasses import replace

import msgspec
import numpy as np

from streamkpi.ingest.events import Events
from streamkpi.metrics.inputs.columns import NO_LABEL
from streamkpi.metrics.task import Columns


class ThresholdChange(msgspec.Struct, frozen=True):
    time: int  # of the latest prediction that was read before it
    before: float
    after: float
    predictions: int  # read until then


class Thresholds(msgspec.Struct, frozen=True):
    """A waiting row without a decision was read under the store's first threshold.

    So no row is ever rewritten: not in the store, in format 1, or in Spark's checkpoint.
    """

    first: float | None = None  # both are None if it has never changed
    current: float | None = None

    @classmethod
    def after(cls, changes: list[ThresholdChange]) -> "Thresholds":
        return cls(changes[0].before, changes[-1].after) if changes else cls()

    def to_wait(self, events: Events) -> Events:
        """For events that have just been read."""
        return self._decided(events, self.current)

    def from_waiting(self, events: Events) -> Events:
        return self._decided(events, self.first)

    def _decided(self, events: Events, threshold: float | None) -> Events:
        if threshold is None or self.first == self.current:
            return events
        if challenger := events.challenger:
            challenger = challenger._replace(columns=_with_decisions(challenger.columns, threshold))
        columns = _with_decisions(events.columns, threshold)
        return replace(events, columns=columns, challenger=challenger)


def _with_decisions(columns: Columns, threshold: float) -> Columns:
    """A row that has a `y_pred` keeps it."""
    if (scores := columns["y_score"]) is None:
        return columns
    decisions = np.where(np.isnan(scores), NO_LABEL, scores >= threshold).astype(np.int8)
    if (given := columns["y_pred"]) is not None:
        decisions = np.where(given == NO_LABEL, decisions, given)
    return {**columns, "y_pred": decisions}
