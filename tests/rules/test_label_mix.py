"""A skewed mix of quick and slow labels pages nobody, and does not hide a model that has broken."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from support.alerts import hours, spans, states, stream
from support.late_labels import DAYS, QUICK_ERRORS, RULE, SLOW_ERRORS, judged, labelled, statuses

# In every stream here but the rare one, the accuracy is 0.75.
FLOOR = {"name": "floor", "metric": "accuracy", "below": 0.67, "over": "24h", "min_count": 100}
AS_THEY_COME = {"mature": False}
DAY_OR_TWO = {1: (0.45, 0, 0.2), 0: (0.05, 1, 2)}
ALIKE = {1: (0.25, 0, 3), 0: (0.25, 0, 3)}


def with_traffic(predictions, labels, share):
    """Keeps that share of the predictions, by their hour."""
    is_kept = np.random.default_rng(2).random(len(predictions)) < share(hours(predictions))
    return predictions[is_kept], labels[labels.id.isin(predictions.id[is_kept])]


def opened(streams, rule, **keys):
    """The hours at which the rule fires, and those of the same rule on the labels as they come."""
    unguarded = rule | AS_THEY_COME | {"name": "unguarded"}
    found = spans(judged(*streams, rule, unguarded, **keys))
    return [[x[-2] for x in found if x[0] == each["name"]] for each in (rule, unguarded)]


def reference():
    return pd.merge(*labelled(10, {1: (0.45, 0, 0), 0: (0.05, 0, 0)}), on=["id", "timestamp"])


@pytest.mark.parametrize("classes", [QUICK_ERRORS, DAY_OR_TWO], ids=["a gap", "two days"])
@pytest.mark.parametrize("rule", [FLOOR, FLOOR | {"min_count": 0, "below": 0.6}, RULE])
def test_a_new_stream_does_not_page(rule, classes):
    guarded, unguarded = opened(labelled(18, classes, per_hour=60), rule, reference=reference())
    assert (guarded, bool(unguarded)) == ([], True)


@pytest.mark.parametrize("delays", [(7, 13), (0, 13)], ids=["a gap", "a trickle"])
def test_rare_slow_positives_do_not_sink_the_precision(delays):
    classes = {1: (0.3, *delays), 0: (0.02, 0, 0.05)}  # so the precision is 0.52
    rule = FLOOR | {"metric": "precision", "below": 0.35, "over": "3d"}
    guarded, unguarded = opened(labelled(19, classes, positives=0.03, per_hour=100), rule)
    assert (guarded, bool(unguarded)) == ([], True)


def test_small_targets_that_are_known_first_do_not_bias_a_regression():
    predictions, _ = labelled(10, ALIKE, per_hour=60)
    random = np.random.default_rng(3)
    expected = random.uniform(5, 60, len(predictions))
    took = expected * random.uniform(0.4, 1.6, len(predictions))  # in hours
    times = predictions.timestamp + took * 3600
    labels = pd.DataFrame({"id": predictions.id, "y_true": took, "timestamp": times})
    table = {"wait": "7d", "source": labels[times < predictions.timestamp.max()]}
    rule = {"name": "bias", "metric": "mean_error", "below": -3, "above": 3, "over": "24h"}
    rules = [rule, rule | AS_THEY_COME | {"name": "unguarded"}]
    log = predictions.assign(y_pred=expected)
    result = report(log, task="regression", window="1h", labels=table, alerts=rules)
    assert {name for name, *_ in spans(result)} == {"unguarded"}


def test_the_status_gives_the_figure_and_says_why_it_waits():
    result = judged(*labelled(4, QUICK_ERRORS, per_hour=60), FLOOR, RULE, reference=reference())
    assert states(result) == {"floor": "learning", "loss": "learning"}
    floor, loss = (each["detail"] for each in statuses(result))
    assert floor.startswith("accuracy is 0.5")
    assert all("waits for slower labels" in x and "mature = false" in x for x in (floor, loss))


@pytest.mark.parametrize("labelled_share", [1, 0.2])
def test_where_delays_are_alike_a_young_stream_needs_only_300_labels(labelled_share):
    def streams(breaks):
        predictions, labels = labelled(6, ALIKE, doubles=breaks, per_hour=200)
        return predictions, labels.sample(frac=labelled_share, random_state=0).sort_index()

    (first, *_), (expected, *_) = opened(streams(3), FLOOR)
    assert first == expected > 3 * DAYS
    (first, *_), _ = opened(broken := streams(0), FLOOR)
    assert 300 <= (hours(broken[1]) < first).sum() < 400


def test_a_stream_that_is_bad_from_the_start_pages_once_its_labels_are_in():
    (first,), _ = opened(labelled(6, DAY_OR_TWO, per_hour=60), FLOOR | {"below": 0.85})
    assert 2 * DAYS < first < 5 * DAYS


def test_a_class_that_is_slower_than_the_whole_baseline_is_waited_for():
    result = judged(*labelled(22, SLOW_ERRORS, per_hour=40), RULE | {"baseline": "4d"})
    assert spans(result) == []
    assert statuses(result)[0]["baseline"]["mean"] == pytest.approx(0.25, abs=0.02)


CHANGES = {
    "a rise": (DAY_OR_TWO, lambda hour: np.where(hour < 12 * DAYS, 0.15, 1)),
    "a fall": (
        {1: (0.45, 1, 2), 0: (0.05, 0, 0.2)},
        lambda hour: np.where(hour < 12 * DAYS, 1, 0.1),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("rule", [FLOOR, RULE | {"baseline": "4d"}])
def test_a_change_in_traffic_does_not_page(rule, change):
    classes, share = CHANGES[change]
    streams = with_traffic(*labelled(16, classes, per_hour=300), share)
    guarded, unguarded = opened(streams, rule, wait="3d")
    assert (guarded, bool(unguarded)) == ([], True)


@pytest.mark.parametrize("rule", [FLOOR, RULE | {"baseline": "4d"}])
def test_a_model_that_breaks_as_traffic_rises_pages_within_hours(rule):
    classes, share = CHANGES["a rise"]
    streams = with_traffic(*labelled(14, classes, doubles=12, per_hour=300), share)
    (first, *_), _ = opened(streams, rule, wait="3d")
    assert 12 * DAYS < first <= 12 * DAYS + 10


def with_canary(predictions, labels):
    is_new = (predictions.id % 2 == 1) & (hours(predictions) >= 10 * DAYS)
    return predictions.assign(version=np.where(is_new, "new", "old")), labels


@pytest.mark.parametrize("rule", [FLOOR, RULE | {"baseline": "4d"}])
def test_a_new_version_pages_only_if_it_is_worse(rule):
    rule, keys = rule | {"by": "version"}, {"wait": "3d", "segments": ["version"]}
    guarded, unguarded = opened(with_canary(*labelled(13, DAY_OR_TWO, per_hour=200)), rule, **keys)
    assert (guarded, bool(unguarded)) == ([], True)
    worse = with_canary(*labelled(11, DAY_OR_TWO, doubles=10, per_hour=200))
    opens = [at for _, which, at, _ in spans(judged(*worse, rule, **keys)) if which == "new"]
    assert 10 * DAYS < opens[0] <= 10 * DAYS + 10


def test_a_weekly_batch_pages_only_if_the_week_as_a_whole_is_bad():
    def weekly(**keys):
        streams = labelled(24, DAY_OR_TWO, per_hour=300, **keys)
        return with_traffic(*streams, lambda hour: hour % (7 * DAYS) < 4)

    rule = FLOOR | {"over": "2h", "min_count": 150}
    guarded, unguarded = opened(weekly(), rule, wait="3d")
    assert (guarded, bool(unguarded)) == ([], True)
    assert opened(weekly(doubles=0), rule, wait="3d")[0]


@pytest.mark.parametrize(("retention", "slack"), [(None, 0), ("5d", 6)])
def test_a_monitor_that_restarts_pages_as_a_report_does(tmp_path, retention, slack):
    classes, share = CHANGES["a rise"]
    predictions, labels = with_traffic(*labelled(15, classes, doubles=13, per_hour=200), share)
    keys = {"labels": {"wait": "3d"}, "alerts": [FLOOR], "retention": retention}
    for days in (range(11), [11, 12], [13, 14]):
        with Monitor(state=tmp_path / "state", **keys) as monitor:
            some = (x[(hours(x) // DAYS).isin(days)] for x in (predictions, labels))
            monitor.consume(next(some), labels=next(some))
    ((_, expected, _),) = spans(judged(predictions, labels, FLOOR, wait="3d"))
    assert 13 * DAYS < expected < 14 * DAYS
    assert [at for _, at, _ in spans(monitor.query())] == [pytest.approx(expected, abs=slack)]


def test_a_stream_is_no_longer_young_once_its_first_windows_have_expired(tmp_path):
    log = stream(16 * DAYS, [(13 * DAYS, 16 * DAYS)], per_hour=30)
    reviewed = log.loc[log.y_score >= 0.5, ["id", "timestamp", "y_true"]]
    keys = {"window": "6h", "labels": {}, "retention": "4d", "alerts": [FLOOR]}
    with Monitor(state=tmp_path / "state", **keys) as monitor:
        for day in range(16):
            some = (x[hours(x) // DAYS == day] for x in (log.drop(columns="y_true"), reviewed))
            monitor.consume(next(some), labels=next(some))
    ((_, at, _),) = spans(monitor.query())
    assert 13 * DAYS < at <= 14 * DAYS


def test_a_prediction_from_1970_is_no_delay_to_allow_for():
    log = stream(12, [(6, 12)])
    labels = log[["id", "timestamp", "y_true"]].assign(timestamp=log.timestamp + 60)
    log.loc[0, "timestamp"] = 1.0
    rule, predictions = FLOOR | {"over": "1h", "min_count": 50}, log.drop(columns="y_true")
    tracemalloc.start()
    result = report(predictions, window="5m", labels={"source": labels}, alerts=[rule])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (states(result), peak < 100e6) == ({"floor": "firing"}, True)


def test_a_slice_is_held_to_its_own_usual_loss():
    classes, share = CHANGES["a rise"]
    predictions, labels = with_traffic(*labelled(13, classes, per_hour=300), share)
    truth = predictions.id.map(labels.set_index("id").y_true).fillna(0).astype(int)
    random = np.random.default_rng(5)
    is_easy = random.random(len(truth)) < 0.3
    is_wrong = random.random(len(truth)) < np.where(hours(predictions) >= 12 * DAYS, 0.25, 0.01)
    outputs = np.where(is_easy, truth ^ is_wrong, predictions.y_pred)
    predictions = predictions.assign(kind=np.where(is_easy, "easy", "hard"), y_pred=outputs)
    rule = FLOOR | {"below": 0.9, "over": "6h", "min_count": 50, "by": "kind"}
    found = spans(judged(predictions, labels, rule, wait="3d", segments=["kind"]))
    (at,) = (at for _, kind, at, _ in found if kind == "easy")
    assert 12 * DAYS < at <= 12 * DAYS + 10


def test_a_model_that_stops_flagging_as_traffic_falls_pages_though_its_loss_is_the_same():
    streams = labelled(15, {1: (0.2, 0, 0.2), 0: (0.03, 1, 3)}, positives=0.03, per_hour=200)
    predictions, labels = with_traffic(*streams, lambda hour: np.where(hour < 12 * DAYS, 1, 0.5))
    outputs = np.where(hours(predictions) >= 13 * DAYS, 0, predictions.y_pred)
    rule = FLOOR | {"metric": "recall", "below": 0.4, "over": "12h"}
    (first, *_), _ = opened((predictions.assign(y_pred=outputs), labels), rule, wait="4d")
    assert 13 * DAYS < first <= 14 * DAYS
