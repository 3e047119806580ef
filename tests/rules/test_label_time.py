"""Rules on labels that arrive separately, and late."""

from collections import defaultdict

import numpy as np
import pytest

from streamkpi import Monitor, report
from streamkpi.query.reader import PaneReader
from streamkpi.state.panes import FOR_RULES_ONLY, METRICS, PREDICTION_WINDOW, PaneKind
from streamkpi.state.windows import ALL_TIME, OVERALL
from streamkpi.store.pane_table import Selection
from support.alerts import FLOOR, QUALITY, spans, states, stream
from support.records import START, label, predicted
from support.stores import opened

HOUR = 3600


def apart(log, hours_late):
    labels = log[["id", "timestamp", "y_true"]].assign(timestamp=log.timestamp + hours_late * HOUR)
    return log.drop(columns="y_true"), labels.sort_values("timestamp", kind="stable")


def both_ways(predictions, labels, rules, **keys):
    """What a monitor says, which a report must say too."""
    table = {"wait": "5d"} | keys.pop("table", {})
    with Monitor(instance="", labels=table, alerts=rules, **keys) as monitor:
        monitor.consume(predictions, labels=labels)
    replayed = report(
        predictions, task="binary", labels=table | {"source": labels}, alerts=rules, **keys
    )
    assert replayed.to_dict()["alerts"] == monitor.query().to_dict()["alerts"]
    return monitor.query()


def test_labels_three_days_late_reach_the_rules_when_they_come():
    result = both_ways(*apart(stream(100, [(80, 100)]), 72), [QUALITY, FLOOR])
    assert spans(result) == [("floor", 72 + 81, None), ("quality", 72 + 83, None)]


def test_labels_without_times_count_with_their_predictions_in_a_replay():
    predictions, labels = apart(stream(100, [(80, 100)]), 0)
    result = both_ways(predictions, labels.drop(columns="timestamp"), [QUALITY])
    assert spans(result) == [("quality", 83, None)]


@pytest.mark.parametrize("order", [("records", "labels"), ("labels", "records")])
def test_either_side_may_be_read_whole_before_the_other(order):
    sides = dict(zip(("records", "labels"), apart(stream(100, [(80, 100)]), 2), strict=True))
    with Monitor(labels={}, alerts=[QUALITY]) as monitor:
        for side in order:
            monitor.consume(**{side: sides[side]})
    assert spans(monitor.query()) == [("quality", 85, None)]


def test_a_label_dated_in_a_window_that_was_read_counts_in_the_first_open_one():
    with Monitor(labels={"wait": "5d"}, alerts=[FLOOR | {"mature": False}]) as monitor:
        monitor.consume([predicted(n, n) for n in range(11)], labels=[label(0, 0)])
        monitor.add_label(label(1, 1, y_true=0))
        monitor.consume([predicted(n, n) for n in range(11, 14)])
    assert spans(monitor.query()) == [("floor", 10, None)]


def test_errors_that_are_labelled_first_page_only_for_the_incident():
    log = stream(60, [(30, 35)])
    is_wrong = (log.y_score >= 0.5) != log.y_true
    rules = [FLOOR, FLOOR | {"name": "mature", "mature": True}]
    result = both_ways(*apart(log, np.where(is_wrong, 0, 5)), rules, table={"wait": "6h"})
    assert spans(result) == [("floor", 31, 36), ("mature", 37, 42)]


def test_a_few_labels_are_enough_where_none_is_missing():
    result = both_ways(*apart(stream(80, [(0, 80)], per_hour=10), 72), [FLOOR | {"over": "1d"}])
    assert spans(result) == [("floor", 73, None)]


def test_with_a_default_every_rule_waits_and_retention_waits_for_them():
    predictions, labels = apart(stream(120, [(80, 120)]), 1)
    table = {"wait": "6h", "default": 0}
    chargebacks = labels[labels.y_true == 1]
    result = both_ways(predictions, chargebacks, [QUALITY, FLOOR], table=table, retention="8h")
    assert spans(result) == [("floor", 87, None), ("quality", 88, None)]
    assert len(result.to_dict()["windows"]) < 12


@pytest.mark.parametrize("by", [{}, {"by": "country"}])
def test_coverage_is_the_share_that_has_a_label_by_then(by):
    log = stream(40, per_hour=900)
    predictions, labels = apart(log, 2)
    labels = labels[labels.id < 900 * 30]
    rule = {"name": "labels", "metric": "coverage", "below": 0.45, "over": "10h"} | by
    result = both_ways(predictions, labels, [rule | {"min_count": 2500}], segments=["country"])
    late = [alert for alert in result.to_dict()["alerts"] if not alert["resolved"]]
    assert len(late) == (3 if by else 1)
    assert {alert["opened"] for alert in late} == {"2024-03-02T12:00:00Z"}
    assert [alert["value"] for alert in late] == pytest.approx([0.4] * len(late), abs=0.03)


def test_a_count_hears_that_labels_never_come():
    rule = {"name": "labels", "metric": "coverage", "below": 0.1}
    with Monitor(labels={"wait": "1d"}, alerts=[rule, QUALITY]) as monitor:
        monitor.consume(stream(5).drop(columns="y_true"))
    assert states(monitor.query()) == {"labels": "firing", "quality": "no data"}


@pytest.mark.parametrize("seed", range(6))
def test_each_window_holds_the_first_labels_and_the_changes_in_any_order(seed, tmp_path):
    random = np.random.default_rng(seed)
    made = dict(enumerate(random.uniform(0, 6, 60).tolist()))
    given = sorted(
        (made[n] + random.uniform(-2, 5), n, int(random.integers(2)))
        for n in made
        for _ in range(random.integers(4))
    )
    standing = defaultdict(dict)
    for hour, n, truth in given:
        standing[n][int(max(hour, made[n]))] = truth
    expected = defaultdict(lambda: [0, 0, 0])
    for by_window in standing.values():
        for before, (window, truth) in zip(
            [None, *by_window.values()], by_window.items(), strict=False
        ):
            if truth != before:
                expected[window] = np.add(expected[window], [1, truth, before is None]).tolist()

    rules = [{"name": "labels", "metric": "coverage", "below": 0}]
    keys = {"labels": {"wait": "9d"}, "grace": "2d", "alerts": rules, "state": tmp_path / "s.db"}
    records = [predicted(n, hour) for n, hour in made.items()]
    records += [label(n, hour, y_true=truth) for hour, n, truth in given]
    for some in np.array_split(random.permutation(records), 4):
        with Monitor(**keys) as monitor:
            for record in some:
                (monitor.add_label if "y_true" in record else monitor.update)(record)
    with Monitor(**keys) as monitor:
        monitor.consume([predicted(f"next {hour}", hour) for hour in range(100, 110)])
    with opened(**keys) as store:
        components = [METRICS, FOR_RULES_ONLY]
        reader = PaneReader(store, Selection(components=components, kinds=[PaneKind.FOR_RULES]))
        found = {
            (start // 10**6 - START.timestamp()) // HOUR: [
                count := panes[OVERALL].metrics.get("count"),
                round(count * panes[OVERALL].metrics.get("accuracy")),
                panes[OVERALL].distribution(PREDICTION_WINDOW).total_weight(),
            ]
            for start, panes in reader.scan(ALL_TIME)
        }
    assert found == expected


def test_coverage_waits_for_its_first_whole_span():
    rule = {"name": "labels", "metric": "coverage", "below": 0.3, "over": "20h"}
    predictions, labels = apart(stream(60), 10)
    result = both_ways(predictions, labels[labels.id < 5000], [rule])
    assert (spans(result), states(result)) == ([], {"labels": "ok"})


def test_labels_out_of_order_are_noted():
    predictions, labels = apart(stream(10), 2)
    for order, is_noted in ((labels, False), (labels.iloc[np.r_[100:1000, :100]], True)):
        with Monitor(labels={"wait": "1d"}, alerts=[FLOOR]) as monitor:
            monitor.consume(predictions, labels=order)
        assert ("100 labels came out of order" in str(monitor.query())) == is_noted
