"""A stream's first label windows hold only its quickest labels, and no rule learns from those."""

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor
from support.alerts import alerts_of, hour_of, hours, spans
from support.late_labels import DAYS, QUICK_ERRORS, RULE, SLOW_ERRORS, judged, labelled, statuses


def learnt(status):
    return hour_of(status["baseline"]["start"]), hour_of(status["baseline"]["end"])


def test_quick_errors_do_not_hide_a_doubling():
    result = judged(*labelled(36, QUICK_ERRORS, doubles=29))
    assert statuses(result)[0]["baseline"]["mean"] == pytest.approx(0.25, abs=0.015)
    ((_, opened, _),) = spans(result)
    assert 29 * DAYS < opened < 32 * DAYS


@pytest.mark.parametrize(
    ("classes", "positives", "mean"),
    [(SLOW_ERRORS, 0.5, 0.25), ({1: (0.9, 12, 13.9), 0: (0.03, 0, 0.1)}, 0.03, 0.056)],
    ids=["half are slow", "few are slow"],
)
def test_slow_errors_do_not_page(classes, positives, mean):
    result = judged(*labelled(36, classes, positives=positives))
    assert spans(result) == []
    assert statuses(result)[0]["baseline"]["mean"] == pytest.approx(mean, rel=0.1)


def test_delays_may_be_longer_than_the_baseline():
    classes = {1: (0.45, 1 / DAYS, 10 / DAYS), 0: (0.05, 8 / DAYS, 34 / DAYS)}
    result = judged(*labelled(4, classes, per_hour=300), RULE | {"baseline": "12h"}, wait="36h")
    assert statuses(result)[0]["baseline"]["mean"] == pytest.approx(0.25, abs=0.02)


def test_quick_labels_give_a_baseline_after_14_days_however_long_the_wait():
    classes = {1: (0.45, 0, 0.01), 0: (0.05, 0, 0.2)}
    start, end = learnt(statuses(judged(*labelled(15, classes), wait="90d"))[0])
    assert (start <= 5, end) == (True, 14 * DAYS)


def test_the_status_says_why_it_learns_on():
    (status,) = statuses(judged(*labelled(16, SLOW_ERRORS)))
    assert status["state"] == "learning"
    assert "only the quickest labels" in status["detail"]


def test_a_stray_early_record_is_not_the_start_of_the_stream():
    predictions, labels = labelled(30, SLOW_ERRORS)
    stray = predictions[:1].assign(id=-1, timestamp=predictions.timestamp[0] - 9 * DAYS * 3600)
    its_label = stray[["id", "timestamp"]].assign(y_true=1)
    result = judged(pd.concat([stray, predictions]), pd.concat([its_label, labels]))
    assert statuses(result)[0]["baseline"]["mean"] == pytest.approx(0.25, abs=0.015)


def test_a_new_value_waits_for_its_own_slow_labels():
    classes = {1: (0.45, 1, 2), 0: (0.05, 0, 0.2)}
    predictions, labels = labelled(16, classes, per_hour=100)
    predictions["version"] = np.where(predictions.id % 2, "new", "old")
    predictions = predictions[(predictions.version == "old") | (hours(predictions) >= 8 * DAYS)]
    rule = RULE | {"baseline": "4d"}
    by = rule | {"name": "by", "by": "version"}
    result = judged(predictions, labels, rule, by, segments=["version"])
    assert spans(result) == []
    means = [each["baseline"]["mean"] for each in statuses(result)]
    assert means == pytest.approx([0.25] * 3, abs=0.015)


def test_a_value_with_slower_labels_is_not_taken_for_a_new_one():
    predictions, labels = labelled(12, {1: (0.5, 0, 3), 0: (0.05, 0, 0)}, per_hour=60)
    predictions["kind"] = np.where(predictions.id.isin(labels.id[labels.y_true == 0]), "a", "b")
    rule = RULE | {"baseline": "4d", "by": "kind"}
    assert spans(judged(predictions, labels, rule, segments=["kind"])) == []


def test_limits_from_a_reference_narrow_as_if_labels_came_at_once():
    def line(classes):
        result = judged(*labelled(30, classes), reference=reference)
        return statuses(result)[0]["baseline"]["alert"]

    at_once = {1: (0.45, 0, 0), 0: (0.05, 0, 0)}
    reference = pd.merge(*labelled(10, at_once), on=["id", "timestamp"])
    assert line(SLOW_ERRORS) == pytest.approx(line(at_once), abs=0.02)


def test_restarts_change_nothing_and_a_later_baseline_does_not_wait(tmp_path):
    predictions, labels = labelled(14, {1: (0.45, 1, 2), 0: (0.05, 0, 0.2)})
    rule = RULE | {"baseline": "3d"}
    keys = {"labels": {"wait": "14d"}, "alerts": [rule], "state": tmp_path / "state"}

    def feed(monitor, first, end):
        some = (x[hours(x).between(first * DAYS, end * DAYS - 1)] for x in (predictions, labels))
        monitor.consume(next(some), labels=next(some))

    for span in ((0, 2), (2, 4), (4, 9)):
        with Monitor(**keys) as monitor:
            feed(monitor, *span)
    (status,), (replayed,) = map(statuses, (monitor.query(), judged(predictions, labels, rule)))
    assert status["baseline"] == replayed["baseline"]
    with Monitor(**keys) as monitor:
        monitor.rebaseline()
        feed(monitor, 9, 14)
    start, end = learnt(statuses(monitor.query())[0])
    assert (start, end) == pytest.approx((9 * DAYS, 12 * DAYS), abs=3)
    assert alerts_of(monitor.query()) == []
