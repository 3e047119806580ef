"""The real logs as streams, with a window, a wait and segments that suit each."""

import pandas as pd

from support.data import log_path

LOGS = {
    "electricity_drift.csv.gz": ("14d", "30d", ["day_type", "time_of_day"]),
    "nfl_two_models.csv.gz": ("30d", "60d", ["season", "stage"]),
    "bike_regression.csv.gz": ("7d", "14d", ["weather", "day_type"]),
    "cifar10_multiclass.jsonl.gz": ("12h", "8h", []),
    "audioset_multilabel.jsonl.gz": ("12h", "8h", []),
}
WRONG = {
    "binary": lambda truth: 1 - truth,
    "regression": lambda _: 3 * 10**17,
    "multiclass": lambda _: "a class that never was",
    "multilabel": lambda truth: [*truth, "a label that never was"],
}


def timed_log(name, most=None):
    """A log without timestamps gets one record a minute. `most` limits its rows."""
    if ".csv" in name:
        return pd.read_csv(log_path(name), parse_dates=["timestamp"])
    log = pd.read_json(log_path(name), lines=True, precise_float=True, nrows=most)
    return log.assign(timestamp=pd.Timestamp("2024-03-01") + pd.to_timedelta(log.index, "min"))


def in_pandas(duration):
    return duration.replace("d", "D")


def as_records(frame):
    return frame.assign(timestamp=frame.timestamp.map(pd.Timestamp.isoformat)).to_dict("records")
