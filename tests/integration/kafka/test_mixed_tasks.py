"""A ranker, a quantile forecast and a regressor that share a topic and its field names."""

import pytest

from streamkpi import MonitorReader, report
from support.commands import streamkpi
from support.compare import assert_close
from support.records import START
from support.topics import produce

OUTPUTS = {
    "ranking": lambda at: {"y_true": [at % 5, str(at % 3), {"1": 2}][at % 3], "y_pred": [1, 2, 3]},
    "quantile": lambda at: {"y_true": at % 7, "y_pred": {"p10": 1, "p50": at % 4, "p90": 5.5}},
    "regression": lambda at: {"y_true": at % 7, "y_pred": at % 4 / 2},
}
PAID = {"ranking": "y_pred[0]", "quantile": "y_true > y_pred.p90", "regression": "y_true > y_pred"}


@pytest.mark.parametrize("count", [30, 1500])
def test_each_model_of_a_fleet_equals_its_own_report(broker, topic, tmp_path, count):
    records = [
        {"model": task, "timestamp": START.timestamp() + at, "fee": at % 9 or None} | output(at)
        for at in range(count)
        for task, output in OUTPUTS.items()
    ]
    produce(broker, topic, records)
    for task, paid in PAID.items():
        (tmp_path / f"{task}.toml").write_text(
            f'task = "{task}"\nmetrics = [{{ name = "paid", sum = "fee * ({paid})" }}]\n'
            f'[predictions]\nsource = "{broker.url(topic)}"\nwhere.model = "{task}"\n'
        )
    streamkpi("run", tmp_path, "--until-end")
    for task, paid in PAID.items():
        own = [x for x in records if x["model"] == task]
        wanted = report(own, task=task, metrics=[{"name": "paid", "sum": f"fee * ({paid})"}])
        found = MonitorReader(tmp_path / f"{task}.toml").query().to_dict()["metrics"]
        assert found["count"] == count
        assert found["paid"] > 0
        assert_close(found, wanted.to_dict()["metrics"])
