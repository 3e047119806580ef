"""Rules on a metric, on coverage, on rejects and on silence."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from streamkpi import Monitor, report
from support.alerts import FLOOR, hour_of, spans, states, stream
from support.commands import wait_until
from support.records import at


def judged(log, *rules, **keys):
    return report(log, task="binary", window="1h", alerts=list(rules), **keys)


def hours(pattern):
    """Ten events for each letter: g is all right, b is all wrong, and a space has none."""
    letters = [(hour, letter) for hour, letter in enumerate(pattern) if letter != " "]
    return [at(hour + n / 10, y_true=int(x == "g")) for hour, x in letters for n in range(10)]


@pytest.mark.parametrize("over", [1, 2, 5, 9, 24])
def test_it_opens_and_resolves_where_scikit_learn_crosses_the_limit(over):
    log = stream(120, [(30, 70)])
    log = log[~log.index.isin(range(2000, 2300))]
    hour = log.index // 100
    spans_of = {end: log[(hour < end) & (hour >= end - over)] for end in range(1, 121)}
    areas = {end: roc_auc_score(x.y_true, x.y_score) for end, x in spans_of.items() if len(x)}
    low = [end for end, area in areas.items() if area < 0.7]
    result = judged(log, {"name": "auc", "metric": "roc_auc", "below": 0.7, "over": f"{over}h"})
    assert spans(result) == [("auc", low[0], low[-1] + 1)]
    summary = result.to_dict()
    assert summary["alerts"][0]["value"] == pytest.approx(areas[low[0]], abs=1e-9)
    assert summary["rules"][0]["value"] == pytest.approx(areas[120], abs=1e-9)


@pytest.mark.parametrize(
    ("pattern", "keys", "expected", "state"),
    [
        ("ggbbgg", {}, [(3, 5)], "ok"),
        ("ggbbgb", {"for": "2h"}, [], "pending"),
        ("gbbbgbggg", {"for": "2h"}, [(4, 7)], "ok"),
        ("gb       g", {}, [(2, 10)], "ok"),
        ("gbbg", {"min_count": 11}, [], "no data"),
        ("gbb", {"min_count": 10}, [(2, None)], "firing"),
        ("ggbg", {"below": 0.5, "over": "2h"}, [], "ok"),
        ("gbg", {"below": None, "above": 0.9}, [(1, 2), (3, None)], "firing"),
        ("ggggggggbbbgggggggbbbggggggggg", {"over": "8h"}, [(11, 17), (21, 27)], "ok"),
        # It is back within a quarter of the span, so that is the same episode.
        ("ggggggggbbbgggggggggb", {"over": "8h", "below": 0.9}, [(9, None)], "firing"),
    ],
)
def test_life(pattern, keys, expected, state):
    result = judged(hours(pattern), FLOOR | keys)
    assert [tuple(span) for _, *span in spans(result)] == expected
    assert states(result) == {"floor": state}


def test_too_few_events_and_an_undefined_metric_are_not_good_news():
    records = [*hours("bb"), at(2), at(3), *hours("    g")[:5]]
    assert spans(judged(records, FLOOR | {"min_count": 10})) == [("floor", 1, None)]
    unscored = [at(0, y_true=0), at(0.5, y_score=0.1), at(1), at(2)]
    rule = {"name": "auc", "metric": "roc_auc", "below": 0.5}
    assert spans(judged(unscored, rule)) == [("auc", 1, None)]


def test_by_segment():
    log = stream(12, [(4, 8)], per_hour=600, where="NA")
    result = judged(log, FLOOR | {"by": "country"}, segments=["country"])
    assert spans(result) == [("floor", "NA", 5, 9)]


def test_a_count_hears_a_segment_vanish_but_not_the_ragged_ends_of_a_file():
    log = stream(12, per_hour=300)[280:-280]
    log = log[~((log.country == "DE") & log.index.isin(range(1200, 2400)))]
    rule = {"name": "volume", "metric": "count", "below": 50, "by": "country"}
    assert spans(judged(log, rule, segments=["country"])) == [("volume", "DE", 5, 9)]


def test_coverage():
    log = stream(10).astype({"y_true": float})
    log.loc[400:699:2, "y_true"] = np.nan
    rule = {"name": "labelled", "metric": "coverage", "below": 0.6}
    assert spans(judged(log, rule)) == [("labelled", 5, 8)]


@pytest.mark.parametrize("field", ["y_score", "timestamp"])
def test_rejects(field):
    records = stream(10).to_dict("records")
    for record in records[410:690:2]:
        record[field] = "broken"
    with Monitor(alerts=[{"name": "rejects", "metric": "rejected", "above": 0.2}]) as monitor:
        monitor.consume(records)
    assert spans(monitor.query()) == [("rejects", 5, 8)]


def test_rejects_alone_move_time_on():
    with Monitor(alerts=[{"name": "rejects", "metric": "rejected", "above": 0.2}]) as monitor:
        monitor.consume([*hours("gg"), *(at(2 + n / 10, y_score=None) for n in range(30))])
    assert spans(monitor.query()) == [("rejects", 3, None)]


def test_a_stream_that_stands_still_has_its_last_window_read():
    with Monitor(window="1s", alerts=[FLOOR]) as monitor:
        monitor.consume([at(0, y_true=0), at(0, y_true=0)])
        assert spans(monitor.query()) == []
        assert wait_until(lambda: spans(monitor.query())) == [("floor", 1 / 3600, None)]


def test_records_out_of_order_count_and_those_past_grace_are_noted():
    records = [*hours("gggg"), *hours("b") * 3, *hours("    gggggg")]
    for grace, is_noted in (("1h", True), ("4h", False)):
        with Monitor(grace=grace, alerts=[FLOOR]) as monitor:
            monitor.consume(records)
        result = monitor.query()
        assert spans(result) == [("floor", 1, 2)]
        assert result.to_dict()["windows"][0]["metrics"]["count"] == 40
        assert ("30 predictions came out of order" in str(result)) == is_noted


def test_silence_in_a_file_is_found_by_its_timestamps():
    records = [at(hour) for hour in (0, 0.1, 0.6, 0.7, 0.8, 5, 5.1)]
    result = judged(records[::-1], {"name": "quiet", "silence": "15m"})
    assert spans(result) == [("quiet", 0.35, 0.6), ("quiet", 1.05, 5)]


def test_silence_now_is_found_by_the_clock_and_is_one_alert():
    with Monitor(alerts=[{"name": "quiet", "silence": "2s"}]) as monitor:
        monitor.update(at(0))
        assert spans(monitor.query()) == []
        wait_until(lambda: states(monitor.query()) == {"quiet": "firing"})
        monitor.consume([at(1 + n / 3600) for n in range(3 * 3600)])
    (alert,) = monitor.query().to_dict()["alerts"]
    assert hour_of(alert["opened"]) == 2 / 3600
    assert alert["resolved"]
