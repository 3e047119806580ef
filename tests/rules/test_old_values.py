"""A segment's values come and go."""

import pytest

from streamkpi import Monitor, report
from support.alerts import FLOOR, QUALITY, spans, states, stream
from support.records import at

BY = {"by": "country", "min_count": 10}


def values_of(result):
    return {
        row["segment"]["build"]: row["metrics"]["count"] for row in result.to_dict()["segments"]
    }


def builds(hours):
    return [at(hour, build=f"b{hour // 2}") for hour in hours]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("batch", [7, 100])
def test_old_values_give_way_to_new_ones(tmp_path, batch, step):
    keys = {"segments": ["build"], "max_segment_values": 3, "window": "1h"}
    records = builds(range(100))[::step]
    for first in range(0, len(records), batch):
        with Monitor(state=tmp_path / "s.db", **keys) as monitor:
            monitor.consume(records[first : first + batch])
    expected = {f"b{n}": 2 for n in range(50)}
    assert values_of(monitor.query()) == values_of(report(records, **keys)) == expected


def test_a_field_of_endless_values_takes_new_ones_only_now_and_then():
    records = [at(hour, build=f"{hour} {n}") for hour in range(100) for n in range(10)]
    with Monitor(segments=["build"], max_segment_values=5) as monitor:
        monitor.consume(records)
    values = values_of(monitor.query())
    assert (len(values), values["(other)"]) == (11, 990)


def rolled_back(hours):
    """Brazil goes wrong at hour 70, and has no events from hour 80 on."""
    log = stream(hours, [(70, 80)], per_hour=200, where="BR")
    return log[(log.country != "BR") | (log.index < 80 * 200)]


@pytest.mark.parametrize(
    "rule", [FLOOR | {"below": 0.7}, FLOOR | {"below": 0.8, "over": "5d"}, QUALITY]
)
def test_the_alert_of_a_value_that_is_gone_closes_and_says_so(rule):
    rule = rule | BY | ({"below": 0.87, "min_count": 3000} if "over" in rule else {})
    keys = {"task": "binary", "segments": ["country"], "alerts": [rule]}
    log = rolled_back(160)
    with Monitor(instance="", **keys) as monitor:
        monitor.consume(log[log.index < 139 * 200])
        assert states(monitor.query())[f"{rule['name']} BR"] == "firing"
        monitor.consume(log[log.index >= 139 * 200])
    result = monitor.query()
    (alert,) = result.to_dict()["alerts"]
    assert (spans(result)[0][-1], alert["closed_by"]) == (140, "60h without events for this value")
    assert "firing" not in states(result).values()
    assert report(log, **keys).to_dict()["alerts"] == [alert]


def test_an_alert_on_a_count_stays_open():
    rule = {"name": "traffic", "metric": "count", "below": 1, "by": "country"}
    result = report(rolled_back(160), task="binary", segments=["country"], alerts=[rule])
    assert spans(result) == [("traffic", "BR", 81, None)]


def test_a_pause_of_the_whole_stream_closes_nothing():
    log = rolled_back(100)
    log.loc[log.index >= 80 * 200, "timestamp"] += 30 * 86400
    rule = FLOOR | BY | {"below": 0.7}
    result = report(log, task="binary", segments=["country"], alerts=[rule])
    assert spans(result) == [("floor", "BR", 71, None)]
