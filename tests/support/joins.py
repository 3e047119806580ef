"""Splits a log into predictions and labels as production would, and joins them again in pandas."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from support import reference
from support.compare import assert_within


class Split(NamedTuple):
    predictions: pd.DataFrame
    labels: pd.DataFrame

    def so_far(self):
        """At the last prediction's time. Later labels would end every wait."""
        have_come = self.labels.timestamp <= self.predictions.timestamp.max()
        return self._replace(labels=self.labels[have_come])


def split(log, wait, *, seed=0, wrong=lambda truth: 1 - truth):
    """With delays, early labels, 2% duplicates, 0.5% corrections and 10% never labelled.

    One label in a hundred comes long after `wait`. Each side is in the order of its own times.
    """
    chance, wait = np.random.default_rng(seed), pd.Timedelta(wait)
    log = log.assign(timestamp=pd.to_datetime(log.timestamp, utc=True).dt.as_unit("us"))

    def some(frame, share):
        return frame[chance.random(len(frame)) < share]

    def delayed(frame, low, high):
        delays = pd.to_timedelta(chance.uniform(low, high, len(frame)) * wait.total_seconds(), "s")
        return frame.assign(timestamp=(frame.timestamp + delays.round("ms")).dt.as_unit("us"))

    def in_order(*frames):
        return pd.concat(frames).sort_values("timestamp", kind="stable").reset_index(drop=True)

    labels = delayed(some(log[["id", "timestamp", "y_true"]], 0.9), -0.05, 0.8)
    overdue, corrected = some(labels, 0.01), some(labels, 0.005)
    labels.loc[overdue.index] = delayed(overdue, 2, 3)
    corrections = delayed(labels.loc[corrected.index], 0.001, 0.1)
    labels.loc[corrected.index, "y_true"] = corrected.y_true.map(wrong)
    labels = pd.concat([labels, corrections], ignore_index=True)
    predictions = log.drop(columns="y_true")
    return Split(
        in_order(predictions, some(predictions, 0.02)), in_order(labels, some(labels, 0.02))
    )


def joined(parts, window, wait):
    """Each prediction with its window's start and its last label in time, and the other fates."""
    predictions = parts.predictions.drop_duplicates("id")
    predictions = predictions.assign(start=predictions.timestamp.dt.floor(window))
    span = pd.Timedelta(window) + pd.Timedelta(wait)
    labels = parts.labels.merge(predictions[["id", "start"]], on="id", how="left")
    labels["in_time"] = labels.timestamp < labels.start + span
    before = labels.groupby(["id", "in_time"]).y_true.shift()
    first = before.isna()
    last = labels[labels.in_time].drop_duplicates("id", keep="last")
    table = predictions.merge(last[["id", "y_true"]], on="id", how="left")
    table["mature"] = table.start + span <= parts.labels.timestamp.max()
    repeats = int((labels.y_true == before).sum())
    return table, {
        "read": len(parts.predictions) + len(parts.labels),
        "rejected": 0,
        "filtered": 0,
        "unlabelled": 0,
        "pending": int((table.y_true.isna() & ~table.mature).sum()),
        "expired": int((table.y_true.isna() & table.mature).sum()),
        "duplicate": len(parts.predictions) - len(predictions) + repeats,
        "corrected": int((~first).sum()) - repeats,
        "unmatched": int((first & ~labels.in_time).sum()),
        "matched": len(last),
    }


def scored(task, rows):
    output = rows.y_score if "y_score" in rows else rows.y_pred
    return getattr(reference, task)(rows.y_true.tolist(), output.tolist())


def assert_scored(figures, task, rows):
    labelled = rows[rows.y_true.notna()]
    assert figures["coverage"] == len(labelled) / len(rows)
    assert figures["metrics"]["count"] == len(labelled)
    for name, exact in scored(task, labelled).items() if len(labelled) else ():
        value = figures["metrics"][name]
        if name in figures["bounds"]:
            assert_within(np.array(figures["bounds"][name], float), exact)
        else:
            assert np.isclose(np.array(value, float), exact, 1e-10, 1e-12, equal_nan=True), name


def assert_equals_join(result, task, table, events, segments):
    assert result["events"] == events
    assert_scored(result, task, table)
    for window, (start, rows) in zip(result["windows"], table.groupby("start"), strict=True):
        assert (pd.Timestamp(window["start"]), window["mature"]) == (start, rows.mature.all())
        assert_scored(window, task, rows)
    for field in segments:
        rows = {row["segment"].get(field): row for row in result["segments"]}
        assert rows.keys() - {None} == set(table[field].astype(str))
        for value, group in table.groupby(field):
            assert_scored(rows[str(value)], task, group)
