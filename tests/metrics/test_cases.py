"""Small inputs that trip metric libraries."""

import json
from pathlib import Path

import pytest

from streamkpi import BinaryMetrics, InvalidEvent, RegressionMetrics
from support.compare import assert_close

KINDS = {"binary": BinaryMetrics, "regression": RegressionMetrics}
FLOATS = {"NaN": float("nan"), "Infinity": float("inf")}
CASES = {
    path.stem: case
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.json"))
    if (case := json.loads(path.read_text()))["task"] in KINDS
    and "last_events" not in case["options"]
}


def events_of(case):
    for event in case["events"]:
        fields = {key: FLOATS.get(value, value) for key, value in event.items() if key != "repeat"}
        yield from [fields] * event.get("repeat", 1)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    singly, at_once, first, second = (KINDS[case["task"]](**case["options"]) for _ in range(4))
    valid, rejected = [], 0
    for event in events_of(case):
        try:
            singly.update(**event)
            (first if len(valid) % 2 else second).update(**event)
            valid.append(event)
        except InvalidEvent:
            rejected += 1
    at_once.update_many(**{field: [event[field] for event in valid] for field in valid[0]})

    assert rejected == case["rejected"]
    for metrics in (singly, at_once, first.merge(second)):
        assert_close({name: metrics.get(name) for name in case["expect"]}, case["expect"])
