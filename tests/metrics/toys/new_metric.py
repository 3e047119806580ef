"""An example of a new metric for an existing task. This file is all that it takes.

Once the file is imported, `npv` is in reports, pages and /metrics, and a rule can name it.
"""

from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import SHARE, TASKS, Metric


def negative_predictive_value(metrics):
    """The share of negative predictions that are right. NaN until there is one."""
    tn, _, fn, _ = metrics.confusion_cells()
    return ratio(tn, tn + fn)


TASKS["binary"].add_metrics(
    Metric("npv", negative_predictive_value, better="higher", range=SHARE, group="rates")
)
