"""The label join on the executors, over several runs, beside that of one process."""

import logging

import msgspec
import pytest

from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.times import NO_TIME
from support.records import label, predicted
from support.spark import Twins, drop_in
from support.stores import fates

pytestmark = pytest.mark.usefixtures("spark")


class Folders(Twins):
    def __init__(self, folder, labels, **keys):
        self.folder, self.rounds = folder, 0
        sources = {
            side: {"source": f"{folder}/{side}/*.jsonl"} for side in ("predictions", "labels")
        }
        sources["labels"] |= labels
        super().__init__(folder, **sources, **keys)

    def add(self, predictions, labels):
        self.rounds += 1
        for side, records in {"predictions": predictions, "labels": labels}.items():
            if records:
                drop_in(self.folder / side / f"{self.rounds}.jsonl", records)
        return self


def test_early_late_and_repeated_records_and_a_default_outlast_restarts(tmp_path):
    twins = Folders(tmp_path, {"wait": "2h", "value": 1, "default": 0}, segments=["shop"])
    unlabelled = {"y_true": None}
    result = twins.add(
        [predicted(x, 0.5, shop="a") for x in ("soon", "later", "never", "soon")]
        + [predicted("next", 1.5, shop="b")],
        [label("soon", 0.6), label("early", 1.6) | unlabelled, label("stray", 0.1), {"y_true": 1}],
    ).run()
    assert fates(result) == {
        "read": 9,
        "rejected": 1,
        "pending": 4,
        "duplicate": 1,
        "unmatched": 2,
        "matched": 1,
    }

    result = twins.add(
        [
            predicted("never", 0.5, shop="a"),
            predicted("early", 1.7, shop="b"),
            predicted("now", 4.5, shop="a"),
            predicted("again", 4.6, shop="a"),  # it bears out the leap in time
        ],
        [label("soon", 0.6), label("later", 2.9), label("next", 4.2)],
    ).run()
    assert (result["metrics"]["count"], result["metrics"]["precision"]) == (5, 3 / 5)
    assert [window["mature"] for window in result["windows"]] == [True, True, False]

    # Spark's watermark has passed the first of each, and must not drop them.
    result = twins.add(
        [predicted("straggler", 0.2, shop="b"), *(predicted(x, 7.5, shop="a") for x in "yz")],
        [label("stale", 0.3), {"id": "now"}],
    ).run()
    assert (result["metrics"]["count"], result["metrics"]["precision"]) == (8, 4 / 8)


def test_a_label_from_the_window_before_its_prediction_is_known_as_long_as_that_waits(tmp_path):
    twins = Folders(tmp_path, {"wait": "2h"})
    first = [predicted("a", 1.01), predicted("b", 3.1), predicted("c", 3.2)]
    twins.add(first, [label("a", 0.99)]).run_on_spark()
    result = twins.add([], [label("a", 3.3)]).run_on_spark()
    assert fates(result) == {"count": 1, "read": 5, "pending": 2, "matched": 1, "duplicate": 1}


def test_what_the_watermark_drops_is_counted(tmp_path, monkeypatch):
    twins = Folders(tmp_path, {"wait": "1h"})
    twins.add([predicted(x, x) for x in range(9)], [label(8, 8)]).run_on_spark()
    # The executors keep a late row ahead of the watermark, unless they are not told of it.
    begin = DriverEngine.begin
    monkeypatch.setattr(
        DriverEngine, "begin", lambda *x: msgspec.structs.replace(begin(*x), evicted_before=NO_TIME)
    )
    result = twins.add([], [label("stale", 0.5), label("staler", 0.1)]).run_on_spark()
    assert "Spark's watermark dropped 2 records, counted as duplicate." in result["notes"]
    assert (result["events"]["read"], result["events"]["duplicate"]) == (12, 2)


def test_one_label_serves_many_forecasts(tmp_path):
    fields = {"id": ["sku", "horizon"]}
    twins = Folders(tmp_path, {"wait": "9h", "on": ["sku"]}, task="regression", fields=fields)

    def forecast(sku, horizon):
        return predicted(0, 3 - horizon, sku=sku, horizon=horizon, y_pred=horizon, y_score=None)

    def sold(sku):
        return label(0, 3, sku=sku, y_true=10)

    first = [forecast("a", 3), forecast("a", 2), forecast("a", 2), forecast("b", 3)]
    twins.add(first, [sold("a"), sold("c")]).run()
    second = [forecast("a", 1), forecast("b", 1), forecast("c", 2), forecast("c", 1)]
    result = twins.add(second, [sold("b"), sold("a")]).run()
    assert fates(result) == {"count": 7, "read": 12, "duplicate": 2, "matched": 3}
    assert result["metrics"]["mae"] == pytest.approx(10 - 13 / 7)


def test_the_first_label_stands_and_the_run_says_so(tmp_path, caplog):
    ids = range(300)
    labels = [label(x, hours, y_true=truth) for hours, truth in [(1, 1), (2, 0)] for x in ids]
    with caplog.at_level(logging.WARNING, "streamkpi"):
        twins = Folders(tmp_path, {"wait": "9h"}).add([predicted(x, 0) for x in ids], labels)
        result = twins.run_on_spark()
    assert fates(result) == {"count": 300, "read": 900, "duplicate": 300, "matched": 300}
    assert result["metrics"]["precision"] == 1
    assert "the first label of an id stands" in caplog.text


def test_a_waiting_prediction_keeps_the_threshold_that_it_was_read_under(tmp_path):
    twins = Folders(tmp_path, {"wait": "1d"})
    for threshold, name in ((0.5, "first"), (0.95, "second")):
        twins.keys["threshold"] = twins.alone["threshold"] = threshold
        twins.add([predicted(name, threshold)], [label(f"stray {name}", 0.1)]).run()
    twins.keys["threshold"] = twins.alone["threshold"] = 0.8
    result = twins.add([], [label("first", 1), label("second", 1)]).run()
    assert (result["metrics"]["recall"], result["traffic"]["positive_rate"]) == (0.5, 0.5)
    assert [change["to"] for change in result["threshold_changes"]] == [0.95, 0.8]
