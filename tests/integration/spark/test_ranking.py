"""Clicks add up on the executors as they do in one process."""

import pytest

from support.compare import assert_close
from support.rankings import recommendations, scored
from support.spark import Twins, drop_in

pytestmark = pytest.mark.usefixtures("spark")


def test_clicks_equal_trec_eval(tmp_path):
    records = list(recommendations(200))
    clicks = [
        {"id": x["id"], "timestamp": x["timestamp"], "y_true": label}
        for x in records
        for label in [[], *({item: grade} for item, grade in x["y_true"].items())]
    ]
    sources = {x: {"source": f"{tmp_path}/{x}/*.jsonl"} for x in ("predictions", "labels")}
    sources["labels"]["wait"] = "1d"
    twins = Twins(tmp_path, task="ranking", k=3, segments=["country"], **sources)
    drop_in(tmp_path / "predictions" / "1.jsonl", [x | {"y_true": None} for x in records])
    drop_in(tmp_path / "labels" / "1.jsonl", clicks)
    assert_close(twins.run()["metrics"], scored(records, 3))
