"""`RankingMetrics`, held to trec_eval."""

import gzip
import json
import math
import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import Comparison, InvalidEvent, RankingMetrics, Recent, from_bytes, report
from streamkpi.analysis.intervals import intervals_of
from support.compare import assert_close, assert_refused
from support.data import log_path
from support.rankings import recommendations, trec_eval, trec_names

LOG = "trec_rag24_ranking.jsonl.gz"

ITEMS = st.integers(0, 59).flatmap(lambda x: st.just(f"d{x}" if x % 3 else x))
TRUTHS = st.lists(ITEMS, max_size=8) | st.dictionaries(ITEMS, st.integers(-1, 10), max_size=50)
RANKINGS = st.lists(ITEMS, max_size=50, unique=True)
ROWS = st.lists(
    st.tuples(TRUTHS, RANKINGS, st.sampled_from([1, 1, 2, 0.3])), min_size=1, max_size=12
)
CUTS = st.sampled_from([1, 2, 5, 10, 40])


def fed(metrics, rows):
    for truth, ranking, weight in rows:
        metrics.update(truth, ranking, weight=weight)
    return metrics


def of_one(truth, ranking, k=3):
    return fed(RankingMetrics(k), [(truth, ranking, 1)]).result()


@given(rows=ROWS, k=CUTS, cut=st.integers(0, 12))
def test_every_way_in_equals_trec_eval(rows, k, cut):
    truths, rankings, weights = map(list, zip(*rows, strict=True))
    expected, at_once = trec_eval(truths, rankings, k, weights), RankingMetrics(k)
    at_once.update_many(truths, rankings, weight=weights)
    first, second = fed(RankingMetrics(k), rows[:cut]), fed(RankingMetrics(k), rows[cut:])
    merged = from_bytes(second.to_bytes()).merge(pickle.loads(pickle.dumps(first)))
    for metrics in (fed(RankingMetrics(k), rows), at_once, merged):
        assert_close(metrics.result(), expected)
    records = [dict(zip(("y_true", "y_pred", "w"), row, strict=True)) for row in rows]
    result = report(records, task="ranking", k=k, fields={"weight": "w"}).to_dict()
    assert_close(result["metrics"], expected)


@given(rows=ROWS, k=CUTS, size=st.integers(1, 5))
def test_recent_equals_trec_eval_on_the_latest(rows, k, size):
    recent = fed(Recent(RankingMetrics(k), events=size), rows)
    truths, rankings, weights = zip(*rows[-size:], strict=True)
    expected = trec_eval(truths, rankings, k, weights)
    assert_close({name: recent.get(name) for name in expected}, expected)
    assert_close(pickle.loads(pickle.dumps(recent)).result(), expected)


@pytest.fixture(scope="module")
def real():
    with gzip.open(log_path(f"ranking/{LOG}"), "rt") as file:
        records = list(map(json.loads, file))
    return records, json.loads(log_path("ranking/expected.json").read_text())[LOG]


def assert_published(metrics, published, k):
    """The published `recip_rank` has no cut, so it is that of the whole list of 100."""
    names = {x: y for x, y in trec_names(k).items() if y in published and (x != "mrr" or k == 100)}
    assert len(names) >= 3
    assert_close({x: metrics[x] for x in names}, {x: published[y] for x, y in names.items()}, 1e-9)


@pytest.mark.parametrize("k", [5, 10, 20, 100])
def test_the_real_log_whole_by_query_and_merged(real, k):
    records, expected = real
    result = report(log_path(f"ranking/{LOG}"), task="ranking", k=k, segments=["id"]).to_dict()
    assert (result["metrics"]["count"], result["events"]["unlabelled"]) == (31, 270)
    assert_published(result["metrics"], expected["metrics"], k)
    by_query = {row["segment"]["id"]: row["metrics"] for row in result["segments"]}
    for query, published in expected["by_query"].items():
        assert_published(by_query[query], published, k)

    rows = [(x["y_true"], x["y_pred"], 1) for x in records if x["y_true"] is not None]
    merged = RankingMetrics(k)
    for part in range(4):
        merged.merge(from_bytes(fed(RankingMetrics(k), rows[part::4]).to_bytes()))
    assert_published(merged.result(), expected["metrics"], k)


def test_the_real_judgements_as_one_message_each(real):
    records, expected = real
    labels = [
        {"id": record["id"], "y_true": {item: grade}}
        for record in records
        for item, grade in (record["y_true"] or {}).items()
    ]
    np.random.default_rng(0).shuffle(labels)
    lists = [{"id": x["id"], "y_pred": x["y_pred"]} for x in records]
    result = report(lists, task="ranking", labels={"source": labels}).to_dict()
    assert result["metrics"]["count"] == 31
    assert_published(result["metrics"], expected["metrics"], 10)


@pytest.mark.parametrize(
    "truth",
    [7, "7", 7.0, " 7.0", np.int64(7), [7, "7"], {7}, (7,), np.array([7]), pd.Series([7]), "[7]",
     "{7}", "(7,)", {"7": 1, 8: 0, 9: None}, {7: True}, {7: 1, "7": 0}, '{"7": "1"}', "{7: 1}"],
    ids=repr,
)  # fmt: skip
@pytest.mark.parametrize(
    "ranking",
    [["07", 7], ("07", "7"), np.array([8, 7]), np.array([8.0, 7.0]), "[8 7]", "['8' '7']",
     range(8, 6, -1), [{"id": 8, "score": 0.9}, {"id": 7, "score": 0.1}], [8, 7, 9, None]],
    ids=repr,
)  # fmt: skip
def test_forms_of_one_event(truth, ranking):
    assert_close(of_one(truth, ranking), trec_eval([["b"]], [["a", "b"]], 3))


@pytest.mark.parametrize("item", ["sku-7", "Alien (1979)", "(500) Days (2009)", "a, b", 7])
def test_a_bare_item(item):
    assert of_one(item, ["other", item])["mrr"] == 0.5


def test_items_that_would_be_odd_classes():
    key = uuid.uuid4()
    assert of_one(["NA", "e\u0301", key], ["NA", "é", str(key)])["precision"] == 1
    assert of_one([1, 2**63], ["true", 2**63 + 1])["hit_rate"] == 0


@pytest.mark.parametrize("convert", [np.array, pd.Series, pd.DataFrame, pa.array, pl.Series, iter])
def test_forms_of_columns(convert):
    truths, rankings, metrics = [[2], [9], [5]], [[1, 2], [3, 4], [5, 6]], RankingMetrics(2)
    metrics.update_many(convert(truths), convert(rankings))
    metrics.update_many(np.array([2, 9, 5]), convert(rankings))
    assert_close(metrics.result(), trec_eval(truths * 2, rankings * 2, 2))


def test_a_repeat_in_a_list_takes_its_rank_and_earns_nothing():
    for k in (4, 40):
        fillers, truth = [f"x{at}" for at in range(k - 4)], {"a": 2, "b": 1}
        expected = trec_eval([truth], [["a", "c", "b", "d", *fillers]], k)
        assert_close(of_one(truth, ["a", "a", "b", "b", *fillers], k), expected)
        assert truth == {"a": 2, "b": 1}


def test_a_grade_below_1_is_a_gain_and_no_hit():
    result = of_one({"a": 0.5, "b": 1.5}, ["a"])
    assert_close(result["ndcg"], 0.5 / (1.5 + 0.5 / math.log2(3)))
    assert result["hit_rate"] == result["recall"] == 0


@pytest.mark.parametrize(
    ("event", "message"),
    [
        ({"y_true": None}, "y_true is missing"),
        ({"y_true": math.nan}, "y_true is missing"),
        ({"y_true": True}, "an item in y_true must be an item's id"),
        ({"y_true": [["a"]]}, "an item in y_true must be a single value"),
        ({"y_true": "[a, b]"}, "y_true must be an item, a list"),
        ({"y_true": {"a": "high"}}, "y_true['a'] must be a number"),
        ({"y_true": {"a": math.inf}}, "y_true['a'] must be a finite number"),
        ({"y_pred": None}, "y_pred is missing"),
        ({"y_pred": "a,b"}, "y_pred must list the items in rank order"),
        ({"y_pred": {"a", "b"}}, "y_pred must list the items in rank order"),
        ({"y_pred": {"a": 0.9}}, "y_pred must list the items in rank order"),
        ({"y_pred": ["a", None]}, "an item in y_pred is missing"),
        ({"y_pred": [0.9, 0.1]}, "must be text or an exact whole number"),
        ({"y_pred": np.array([2**24], np.float32)}, "must be text or an exact whole number"),
        ({"y_pred": [{"name": "a"}]}, "an object in y_pred needs one of the keys"),
        ({"weight": -1}, "weight must not be negative"),
    ],
)
def test_an_invalid_event_changes_nothing(event, message):
    good = {"y_true": ["a"], "y_pred": ["a"], "weight": 1}
    assert_refused(RankingMetrics(), good, good | event, message)


@pytest.mark.parametrize("k", [0, -1, 2.5, True, "10", None, 10**7])
def test_a_wrong_k(k):
    with pytest.raises(ValueError, match="k must be a whole number"):
        RankingMetrics(k)


def test_only_one_k_merges_and_lengths_must_agree():
    with pytest.raises(ValueError, match="k is 5 here and 10 there"):
        RankingMetrics(5).merge(RankingMetrics())
    with pytest.raises(InvalidEvent, match="y_true has 1, y_pred has 2"):
        RankingMetrics().update_many([["a"]], [["a"], ["b"]])


def test_the_state_does_not_grow_with_the_items():
    metrics = RankingMetrics()
    empty = len(metrics.to_bytes())
    assert math.isnan(metrics.get("ndcg"))
    metrics.update_many(np.arange(0, 200_000, 10), np.arange(200_000).reshape(-1, 10))
    assert (metrics.get("ndcg"), len(metrics.to_bytes())) == (1, empty)


def test_notes():
    notes = " ".join(fed(RankingMetrics(2), [([], ["a"], 1), ("A", ["a", "a"], 1)]).notes())
    for part in ("no relevant item in 1 event", "name the items alike", "fewer than", "repeats"):
        assert part in notes
    assert not fed(RankingMetrics(1), [("a", ["a"], 1)]).notes()


def test_intervals_cover_the_truth_and_are_not_much_wider_than_they_must_be():
    records = list(recommendations(3000))
    rows, chance = [(x["y_true"], x["y_pred"], 1) for x in records], np.random.default_rng(0)
    truth, covered = fed(RankingMetrics(), rows).result(), []
    for _ in range(400):
        sample = fed(RankingMetrics(), [rows[at] for at in chance.integers(len(rows), size=100)])
        intervals = intervals_of(sample, sample.figures(), 1).items()
        covered.append([low <= truth[name] <= high for name, (low, high) in intervals])
    assert all(0.92 < share < 0.985 for share in np.mean(covered, axis=0))


def test_a_comparison_of_two_orders():
    records = list(recommendations(600))
    truths, good = [x["y_true"] for x in records], np.array([x["y_pred"] for x in records])
    comparison = Comparison("ranking", k=3)
    comparison.update(truths[0], good[0, ::-1], good[0])
    comparison.update_many(truths[1:], good[1:, ::-1], good[1:])
    result = from_bytes(comparison.to_bytes()).result()
    worse, better = (trec_eval(truths, x.tolist(), 3) for x in (good[:, ::-1], good))
    assert_close(result["baseline"]["metrics"], worse)
    assert_close(result["difference"], worse["ndcg"] - better["ndcg"], 1e-9)
    assert result["verdict"] == "candidate"
    with pytest.raises(InvalidEvent, match="baseline: y_pred must list"):
        comparison.update("a", {"a", "b"}, ["a"])


@pytest.mark.parametrize(
    ("item", "cell", "mrr"),
    [
        (-9123456789012345678, "[5, -9123456789012345678]", 0.5),
        ("007", "{7,007}", 0.5),
        ("007", "[7, 007]", 0.5),
        ("12e3", "{12000,12e3}", 0.5),
        (7, "[5. 7.]", 0.5),
        (7, "{5.0,7.0}", 0.5),
        (7, "{}", 0),
    ],
)
def test_ids_that_look_like_numbers_keep_their_spelling_in_a_cell(item, cell, mrr):
    metrics = RankingMetrics()
    metrics.update([item], cell)
    assert metrics.get("mrr") == mrr
