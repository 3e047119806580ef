"""Small inputs that trip metric libraries."""

import json
from pathlib import Path

import pytest

from streamkpi import InvalidEvent, Recent, report
from support.compare import assert_close
from support.kinds import KINDS

FLOATS = {"NaN": float("nan"), "Infinity": float("inf")}
CASES = {
    path.stem: json.loads(path.read_text())
    for path in sorted((Path(__file__).parents[1] / "cases").glob("*.json"))
}


def events_of(case):
    for event in case["events"]:
        fields = {
            key: FLOATS.get(value, value) if isinstance(value, str) else value
            for key, value in event.items()
            if key != "repeat"
        }
        yield from [fields] * event.get("repeat", 1)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    case = CASES[name]
    options = dict(case["options"])
    last = options.pop("last_events", None)
    singly, at_once, first, second = (KINDS[case["task"]].task(**options) for _ in range(4))
    if last:
        singly = Recent(singly, events=last)
    valid, rejected = [], 0
    for event in events_of(case):
        try:
            singly.update(**event)
            valid.append(event)
        except InvalidEvent:
            rejected += 1
    valid = valid[-(last or 0) :]
    for at, event in enumerate(valid):
        (first if at % 2 else second).update(**event)
    at_once.update_many(**{field: [event[field] for event in valid] for field in valid[0]})
    fields = {"weight": "weight"} if "weight" in valid[0] else {}
    reported = report(valid, task=case["task"], fields=fields, **options).to_dict()["metrics"]

    assert rejected == case["rejected"]
    for metrics in (singly, at_once, first.merge(second), reported):
        assert_close({name: metrics.get(name) for name in case["expect"]}, case["expect"])
