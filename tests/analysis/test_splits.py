"""Entropy, gain and Gini, against the textbook, SciPy and scikit-learn."""

import copy
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier

from streamkpi import InvalidEvent, Splits, from_bytes
from support.commands import streamkpi, streamkpi_json
from support.data import log_path


def table(size, classes=3, seed=0):
    random = np.random.default_rng(seed)
    fields = pd.DataFrame({"x": random.normal(size=size), "c": random.choice(list("pqrstu"), size)})
    signal = (fields.x > 0.4) * 1 + fields.c.isin(["p", "s"])
    noise = random.integers(classes, size=size)
    return np.where(random.random(size) < 0.4, noise, signal) % classes, fields


def by_field(result):
    return {each["field"]: each for each in result["splits"]}


def ranked(target, fields, **options):
    splits = Splits()
    splits.update_many(target, fields, **options)
    return splits.result()


def test_the_textbook():
    flags = [f"--categorical={name}" for name in ("age", "income", "student", "credit_rating")]
    command = "splits", log_path("weka/buys_computer_textbook.csv"), "--target=buys_computer"
    result = streamkpi_json(*command, *flags)
    assert (result["entropy"], result["gini"]) == pytest.approx((0.940, 0.459), abs=5e-4)
    splits = by_field(result)
    assert list(splits) == ["age", "student", "credit_rating", "income"]
    gains = [each["gain"] for each in splits.values()]
    assert gains == pytest.approx([0.247, 0.152, 0.048, 0.029], abs=5e-4)
    halves = splits["income"]["two_way"]
    assert (halves["left"], halves["right"]) == (["2"], ["0", "1"])
    ginis = splits["age"]["gini"], splits["student"]["gini"], halves["gini"]
    assert ginis == pytest.approx((0.343, 0.367, 0.443), abs=5e-4)
    in_tens = streamkpi_json(*command, *flags, "--base", 10)
    assert in_tens["entropy"] == pytest.approx(0.283, abs=5e-4)
    assert by_field(in_tens)["age"]["gain_ratio"] == pytest.approx(0.156, abs=5e-4)


@pytest.mark.parametrize(("size", "slack"), [(1500, 1e-12), (60_000, 3e-4)])
def test_a_threshold_is_that_of_scikit_learn(size, slack):
    target, fields = table(size)
    weights = np.random.default_rng(1).choice([0, 0.5, 3], size)
    stump = DecisionTreeClassifier(criterion="entropy", max_depth=1)
    tree = stump.fit(fields[["x"]], target, weights).tree_
    sizes = tree.weighted_n_node_samples
    result = ranked(target, fields, weight=weights)
    assert result["entropy"] == pytest.approx(tree.impurity[0])
    best = tree.impurity[0] - tree.impurity[1:] @ sizes[1:] / sizes[0]
    found = by_field(result)["x"]
    assert best - slack <= found["gain"] <= best + 1e-12
    # However coarse the bins, the figures are exact for the threshold that is given.
    sides = pd.crosstab(fields.x > found["threshold"], target, weights, aggfunc="sum").to_numpy()
    assert [list(side.values()) for side in found["counts"]] == sides.tolist()


@pytest.mark.parametrize("classes", [2, 3])
def test_categories_in_many_ways_and_in_two(classes):
    target, fields = table(900, classes)
    fields.loc[::7, "c"] = None
    values = fields.c.fillna("(missing)")
    splits = Splits()
    splits.update_many(target, fields)
    found = by_field(splits.result(base="e"))["c"]
    assert found["gain"] == pytest.approx(mutual_info_score(target, values))
    assert found["gain_ratio"] == pytest.approx(found["gain"] / entropy(values.value_counts()))

    def gini(side):
        counts = pd.crosstab(values.isin(side), target).to_numpy()
        return 1 - ((counts**2).sum(axis=1) / counts.sum(axis=1)).sum() / len(target)

    sides = [side for size in (1, 2, 3) for side in combinations(set(values), size)]
    assert found["two_way"]["gini"] == pytest.approx(min(map(gini, sides)))
    assert found["two_way"]["gini"] == pytest.approx(gini(found["two_way"]["left"]))


def test_any_order_and_any_split_of_the_events_give_the_same():
    target, fields = table(6000)
    fields.loc[::5, "x"] = np.nan
    single, rest = Splits(), Splits()
    for row in np.argsort(-target[:2500], kind="stable"):
        single.update(target[row], fields.iloc[row].dropna().to_dict())
    rest.update_many(target[2500:].tolist(), fields[2500:].to_dict("list"))
    before = rest.result()
    for restore in (
        copy.deepcopy,
        lambda x: from_bytes(x.to_bytes()),
        lambda x: pickle.loads(pickle.dumps(x)),
    ):
        assert restore(single).merge(restore(rest)).result() == ranked(target, fields)
    assert Splits().merge(rest).merge(single).result() == ranked(target, fields)
    assert rest.result() == before
    assert rest.merge(rest).result()["count"] == 7000


def test_its_size_is_bounded():
    splits, sizes = Splits(), []
    for seed in range(6):
        target, fields = table(20_000, seed=seed)
        splits.update_many(target, fields.assign(user=[f"u{seed}-{n}" for n in range(20_000)]))
        sizes.append(len(splits.to_bytes()))
    assert max(sizes) < 4096 * 50 + 1000 * 50  # bytes for each bin, and each category
    assert "pooled under (other)" in " ".join(splits.result()["notes"])


@pytest.mark.parametrize(
    ("target", "fields", "weight", "message"),
    [
        (["a", None], {"x": [1, 2]}, None, "row 1: target is missing"),
        (["a", "b"], {"x": np.array([1, np.inf])}, None, "row 1: x must be a finite number"),
        (["a", "b"], {"x": [1, [2]]}, None, "row 1: x must be a single value"),
        (["a", "b"], {"x": [1]}, None, "differ in length"),
        (["a", "b"], {"x": [1, 2]}, [1, -1], "row 1: weight must not be negative"),
        (list(range(1001)), {}, None, "limit of 1,000 classes"),
    ],
)
def test_an_invalid_event_changes_nothing(target, fields, weight, message):
    splits = Splits()
    with pytest.raises(InvalidEvent, match=message):
        splits.update_many(target, fields, weight=weight)
    assert splits.to_bytes() == Splits().to_bytes()
    assert from_bytes(splits.to_bytes()).result()["entropy"] is None


def test_settings_must_match_to_merge():
    with pytest.raises(ValueError, match="categorical is"):
        Splits(categorical=["age"]).merge(Splits())


def test_every_kind_of_file_gives_the_same(tmp_path):
    target, fields = table(5000)
    log = fields.assign(y=target, x=fields.x.round(2), request_id=range(5000))
    log.to_parquet(tmp_path / "t.parquet")
    log.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    log.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    expected = ranked(target, log[["x", "c"]])["splits"]
    for name in ("t.parquet", "t.jsonl", "t.csv"):
        assert streamkpi_json("splits", tmp_path / name, "--target", "y")["splits"] == expected
    piped = streamkpi_json("splits", "-", "--target", "y", input=log.to_csv(index=False))
    assert piped["splits"] == expected
    assert "Left out 'request_id'" in piped["notes"][0]


def test_errors_equal_a_column_that_says_so():
    path = log_path("electricity_drift.csv.gz")
    log = pd.read_csv(path)
    fields = log[["day_type", "time_of_day", "nswprice", "nswdemand"]]
    is_wrong = np.where((log.y_score >= 0.5) != log.y_true, "wrong", "right")
    result = streamkpi_json("splits", path, "--errors")
    assert result["splits"] == ranked(is_wrong, fields)["splits"]


def test_rows_that_cannot_be_used_are_counted(tmp_path):
    rows = ["y_true,y_pred,zip", "1.5,1.25,01234", "2.5,9.5,1234", ",1.5,01234", "1.5,oops,1234"]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    arguments = "splits", tmp_path / "t.csv", "--errors", "--task", "regression", "--tolerance", 1
    result = streamkpi_json(*arguments)
    assert result["events"] == {"read": 4, "rejected": 1, "filtered": 0, "unlabelled": 1}
    assert (result["classes"], result["splits"][0]["gain"]) == ({"right": 1, "wrong": 1}, 1)
    assert "line 5" in streamkpi(*arguments).stderr


def test_dates_that_repeat_are_left_out(tmp_path):
    rows = (f"{n % 2},2024-03-0{n % 3 + 1},{n % 5}" for n in range(60))
    (tmp_path / "t.csv").write_text("\n".join(["y,played,time", *rows]))
    assert list(by_field(streamkpi_json("splits", tmp_path / "t.csv", "--target=y"))) == ["time"]
