"""Streams in which a label's delay depends on its class."""

import numpy as np
import pandas as pd

from streamkpi import report
from support.alerts import hours, stream

DAYS = 24
RULE = {"name": "loss", "drift": "loss"}
# For each class: the share of its events that the model gets wrong, and its delays in days.
QUICK_ERRORS = {1: (0.45, 0, 3), 0: (0.05, 7, 13)}
SLOW_ERRORS = {1: (0.45, 7, 13), 0: (0.05, 0, 3)}


def labelled(days, classes, *, positives=0.5, doubles=np.inf, per_hour=20, **keys):
    """Predictions, and the labels that have come by their end."""
    log, random = stream(days * DAYS, per_hour=per_hour, **keys), np.random.default_rng(1)
    truth = (random.random(len(log)) < positives).astype(int)
    rate, soonest, latest = np.array([classes[0], classes[1]])[truth].T
    is_wrong = random.random(len(log)) < rate * np.where(hours(log) >= doubles * DAYS, 2, 1)
    times = log.timestamp + random.uniform(soonest, latest) * DAYS * 3600
    labels = pd.DataFrame({"id": log.id, "y_true": truth, "timestamp": times})
    predictions = log.drop(columns=["y_true", "y_score"]).assign(y_pred=truth ^ is_wrong)
    return predictions, labels[times < log.timestamp.max()].sort_values("timestamp")


def judged(predictions, labels, *rules, wait="14d", **keys):
    table = {"wait": wait, "source": labels}
    alerts = list(rules or [RULE])
    return report(predictions, task="binary", window="1h", labels=table, alerts=alerts, **keys)


def statuses(result):
    return result.to_dict()["rules"]
