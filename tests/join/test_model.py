"""Random streams, cut by restarts and failed checkpoints, against a join in plain Python."""

import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from streamkpi import report
from streamkpi.config.validation import make_config
from streamkpi.join import arrays, expiry
from streamkpi.outputs.report import Report
from support.compare import assert_close
from support.join_driver import Driver, forecast
from support.records import START, at

WAIT = 3
KEYS = {"task": "regression", "window": "1h", "segments": ["shop"]}


def actual(key, hour):
    return at(hour, id=f"{key} 0", key=key, y_true=float(hour // 3))


keys = st.integers(0, 7)
steps = st.one_of(
    st.lists(st.builds(forecast, keys, st.integers(0, 2)), min_size=1, max_size=6),
    st.lists(st.builds(actual, keys, st.integers(0, 8)), min_size=1, max_size=6),
    st.sampled_from(["checkpoint", "aggregate", "restart", "failed checkpoint"]),
)


def expected(predictions, labels, field, default):
    rows = []
    for prediction in {each["id"]: each for each in predictions}.values():
        deadline = (prediction["timestamp"] - START).seconds // 3600 + 1 + WAIT
        in_time = [
            (each["timestamp"], each["y_true"])
            for each in labels
            if each[field] == prediction[field]
            and (each["timestamp"] - START).seconds // 3600 < deadline
        ]
        rows.append(prediction | {"y_true": max(in_time)[1] if in_time else default})
    return report(rows, **KEYS).to_dict()


@given(steps=st.lists(steps, max_size=25), many=st.booleans(), default=st.sampled_from([None, 9]))
@patch.object(arrays, "BLOCK_BYTES", 100)
@patch.object(expiry, "FEWEST_AGGREGATED", 1)
def test_the_join_equals_a_plain_one(steps, many, default):
    records = [record for step in steps if isinstance(step, list) for record in step]
    predictions = [record for record in records if record["y_true"] is None]
    labels = [record for record in records if record["y_true"] is not None]
    table = {"wait": f"{WAIT}h", "on": ["key"] * many, "default": default}
    with tempfile.TemporaryDirectory() as folder:
        driver = Driver(make_config(KEYS | {"labels": table, "state": Path(folder) / "s.db"}))
        for step in steps:
            driver.take(step)
        with closing(driver.store):
            driver.add([at(99, id=name, key=name, y_true=None, y_pred=0) for name in range(-20, 0)])
            driver.finish()
            result = Report(driver.store, until="2024-03-03").to_dict()

    plain = expected(predictions, labels, "key" if many else "id", default)
    for key in ("metrics", "windows", "segments"):
        assert_close(result[key], plain[key])
    events = result["events"]
    assert (events["read"], events["pending"]) == (len(records), 0)
    assert min(events.values()) >= 0
