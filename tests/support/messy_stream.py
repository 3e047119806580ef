"""A stream with disorder and bad records, and rules that fire on it."""

import numpy as np

from support.alerts import FLOOR, QUALITY, stream

RULES = [
    QUALITY | {"baseline": "20h", "by": "country"},
    QUALITY | {"baseline": "20h", "name": "adwin", "detector": "ADWIN"},
    {"name": "scores", "drift": "prediction", "baseline": "20h"},
    # Limits in the midst of the noise, so that one record more or less would show.
    FLOOR | {"below": 0.9},
    {"name": "auc", "metric": "roc_auc", "below": 0.9, "over": "3h", "by": "country"},
    {"name": "rejects", "metric": "rejected", "above": 0.02},
    {"name": "labels", "metric": "coverage", "below": 0.95, "over": "2h"},
]


def messy(hours=100):
    """Out of order, a few by far more than the grace, and with records that cannot be read."""
    log, chance = stream(hours, [(30, 40), (70, 75)]), np.random.default_rng(1)
    log.loc[5000:6000, "y_score"] **= 4
    delays = chance.exponential(np.where(chance.random(len(log)) < 0.1, 3 * 3600, 300))
    records = log.iloc[np.argsort(log.timestamp + delays)].to_dict("records")
    for record in records[50:]:
        if chance.random() < 0.02:
            record[str(chance.choice(["y_score", "timestamp"]))] = "broken"
        if chance.random() < 0.05:
            record["y_true"] = None
    return records
