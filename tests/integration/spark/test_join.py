"""The label join on the executors, over several runs, beside that of one process."""

import pytest

from frozen import spark_join
from frozen.spark_join import labelled, scored
from streamkpi.api.queries import explain_store
from support.compare import assert_close
from support.records import label, predicted
from support.spark import Twins, drop_in
from support.stores import config_of, fates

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


def test_early_late_repeated_and_corrected_records_and_a_default_outlast_restarts(tmp_path):
    twins = Folders(tmp_path, {"wait": "2h", "value": 1, "default": 0}, segments=["shop"])
    unlabelled, correction = {"y_true": None}, label("soon", 0.7, y_true=0)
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
        [label("soon", 0.6), label("later", 2.9), label("next", 4.2), correction],
    ).run()
    assert (result["metrics"]["count"], result["metrics"]["precision"]) == (5, 2 / 5)
    assert result["events"]["corrected"] == 1
    assert [window["mature"] for window in result["windows"]] == [True, True, False]

    # The first of each is for a window that is mature.
    result = twins.add(
        [predicted("straggler", 0.2, shop="b"), *(predicted(x, 7.5, shop="a") for x in "yz")],
        [label("stale", 0.3), {"id": "now"}],
    ).run()
    assert (result["metrics"]["count"], result["metrics"]["precision"]) == (8, 3 / 8)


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


def test_reference_data_crosses_custom_metrics_and_examples_with_their_ids(tmp_path):
    def log(hours, is_wrong):
        for at in range(300):
            fields = {"shop": "xyz"[at % 3], "app": at % 2, "f1": at, "y_score": at % 5 / 4}
            truth = (at % 5 >= 2) != (is_wrong and at % 3 == 0)
            yield predicted(f"r{at}", hours, **fields), label(f"r{at}", hours, y_true=int(truth))

    drop_in(validation := tmp_path / "validation.jsonl", [x | y for x, y in log(0, False)])
    keys = {"segments": [["shop", "app"]], "features": ["f*"], "reference": {"source": validation}}
    keys["metrics"] = [{"name": "missed", "sum": "f1 * y_true * (1 - y_pred)"}]
    twins = Folders(tmp_path, {"wait": "1d"}, **keys)
    result = twins.add(*zip(*log(1, True), strict=True)).run()
    assert result["metrics"]["missed"] == sum(x for x in range(0, 300, 3) if x % 5 < 2)
    ours, theirs = (
        explain_store(config_of(**x), "2024-03-01", None, None).to_dict()
        for x in (twins.keys, twins.alone)
    )
    assert_close(ours, theirs, 1e-9)
    assert ours["baseline"]["source"].endswith("validation.jsonl")
    assert ours["causes"][0]["segment"] == {"shop": "x"}
    assert {int(each["id"][1:]) % 3 for each in ours["causes"][0]["examples"]} == {0}


def test_a_waiting_prediction_keeps_the_threshold_that_it_was_read_under(tmp_path):
    twins = Folders(tmp_path, {"wait": "1d"})
    for threshold, name in ((0.5, "first"), (0.95, "second")):
        twins.keys["threshold"] = twins.alone["threshold"] = threshold
        twins.add([predicted(name, threshold)], [label(f"stray {name}", 0.1)]).run()
    twins.keys["threshold"] = twins.alone["threshold"] = 0.8
    result = twins.add([], [label("first", 1), label("second", 1)]).run()
    assert (result["metrics"]["recall"], result["traffic"]["positive_rate"]) == (0.5, 0.5)
    assert [change["to"] for change in result["threshold_changes"]] == [0.95, 0.8]


AFTER_THE_UPGRADE = {
    "by id": (
        [scored("early", 3.9), scored("waits", 3.2), scored("steady 0.5", 0.5), scored("new", 4.4)],
        [
            labelled("to correct", 4.3, 0),
            *(labelled(x, 4.3) for x in ("to repeat", "waits", "beside it", True, "new")),
        ],
    ),
    "on": (
        [
            spark_join.forecast(*each)
            for each in [("gone", 1, 4), ("early", 1, 4), ("waits", 2, 3.2), ("to correct", 1, 4)]
        ],
        [spark_join.sold("to correct", 4.3, 20), spark_join.sold("waits", 4.3)],
    ),
}


@pytest.mark.parametrize("case", spark_join.KEYS)
def test_a_checkpoint_of_the_first_release_carries_on(case, tmp_path):
    folder = spark_join.unpack(case, tmp_path)
    if case == "on":  # as if it had died between the store's commit and Spark's
        max((folder / "spark.db.spark" / "commits").glob("[0-9]")).unlink()
    keys = spark_join.KEYS[case]
    twins = Folders(folder, **keys, window="1h")
    twins.varying += ["last_label", "positive_rate", "mean_prediction"]  # which it did not keep
    twins.run_alone()
    result = twins.add(*AFTER_THE_UPGRADE[case]).run()
    assert result["events"]["corrected"] == 1
    assert not (folder / "spark.db.spark" / "state").exists()
    assert result["events"]["pending"] == (1 if case == "by id" else 0)


@pytest.mark.parametrize("case", spark_join.KEYS)
def test_a_checkpoint_of_format_2_carries_on(case, tmp_path):
    twins = Folders(spark_join.unpack(case, tmp_path, 2), **spark_join.KEYS[case], window="1h")
    twins.run_alone()
    assert twins.add(*AFTER_THE_UPGRADE[case]).run()["events"]["corrected"] == 1
