"""An example of a new task, in plain Python. This file is all that it takes.

The task `direction` scores a forecast of a change, such as a price's, by its sign alone. Once the
file is imported, the task has windows, segments, late labels, rules, pages and /metrics.
"""

import json
from collections import Counter

import numpy as np

from streamkpi.metrics.base import Metrics
from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import NON_NEGATIVE, SHARE, Loss, Metric, Task, ValueType, register


class DirectionMetrics(Metrics):
    """The accumulator: sums that merge. The base class validates the input, by the task's roles."""

    def __init__(self):
        self.sums = Counter()

    def add_columns(self, columns):
        """Each role is a NumPy array of valid values. `weight` is None unless it is configured."""
        weights = columns["weight"]
        if weights is None:
            weights = np.ones(len(columns["y_true"]))
        self.sums["events"] += len(weights)
        self.sums["weight"] += float(weights.sum())
        self.sums["misses"] += float(weights[is_miss(self, columns)].sum())
        self.sums["rises"] += float(weights[columns["y_pred"] > 0].sum())

    def total_weight(self):
        return self.sums["weight"]

    def _merge(self, other):
        self.sums.update(other.sums)

    def dump(self):
        """What a store keeps: the sums, and a histogram, which this task does without."""
        return json.dumps(self.sums, sort_keys=True).encode(), b""

    def merge_dump(self, sums, histogram):
        self.sums.update(json.loads(sums))


def is_miss(metrics, columns):
    return np.sign(columns["y_true"]) != np.sign(columns["y_pred"])


def miss_rate(metrics):
    return ratio(metrics.sums["misses"], metrics.total_weight())


def rise_rate(metrics):
    return ratio(metrics.sums["rises"], metrics.total_weight())


register(
    Task(
        name="direction",
        accumulator=DirectionMetrics,
        roles={"y_true": ValueType.NUMBER, "y_pred": ValueType.NUMBER, "weight": ValueType.NUMBER},
        # A drift rule watches the loss, and `explain` finds the segments in which it rose.
        losses=(Loss("miss", "miss rate", per_event=is_miss, mean=miss_rate, is_zero_one=True),),
        headlines=("miss_rate",),
    ),
    [
        Metric("count", lambda metrics: metrics.sums["events"], None, NON_NEGATIVE, group=None),
        Metric("miss_rate", miss_rate, better="lower", range=SHARE),
        Metric("rise_rate", rise_rate, better=None, range=SHARE),
    ],
)
