"""Champion against challenger: in the library, on a file and in a monitor."""

import pickle

import numpy as np
import pandas as pd
import pytest

from streamkpi import Comparison, InvalidEvent, Monitor, from_bytes, report
from support.analyses import first_verdict, two_models
from support.commands import streamkpi, streamkpi_json
from support.data import expected, log_path
from support.records import START

CLASSES = ["cat", "dog", "fox"]


def contest(kind, size=1500):
    """The task, the labels, two models' outputs, the loss, and each event's losses."""
    random = np.random.default_rng(0)
    truths = random.integers(2 if kind.startswith("binary") else 3, size=size)
    if kind == "regression":
        outputs = [truths + random.normal(0, spread, size) for spread in (1, 0.7)]
        return kind, truths, outputs, "absolute_error", [abs(truths - each) for each in outputs]
    hot = np.eye(truths.max() + 1)[truths]
    weights = [np.exp(skill * hot + random.normal(size=hot.shape)) for skill in (1, 1.6)]
    chances = [each / each.sum(axis=1, keepdims=True) for each in weights]
    squares = [((each - hot) ** 2).sum(axis=1) for each in chances]
    errors = [1.0 * (each.argmax(axis=1) != truths) for each in chances]
    if kind == "binary":
        return kind, truths, [x[:, 1] for x in chances], "brier", [x / 2 for x in squares]
    if kind.startswith("binary"):
        outputs = {
            "binary labels": [np.where(x[:, 1] > 0.5, "yes", "no") for x in chances],
            "binary logits": [np.log(x[:, 1] / x[:, 0]) + 0.5 for x in chances],
            "binary mixed": [chances[0][:, 1], chances[1].argmax(axis=1)],
        }
        return "binary", truths, outputs[kind], "error", errors
    names = np.array(CLASSES)
    if kind == "multiclass":
        outputs = [[dict(zip(CLASSES, row, strict=True)) for row in x.tolist()] for x in chances]
        return kind, names[truths], outputs, "brier", squares
    if kind == "multilabel":
        outputs = [[names[row > 0.4].tolist() for row in x] for x in chances]
        wrong = [((x > 0.4) != hot).sum(axis=1) for x in chances]
        return kind, [[CLASSES[at]] for at in truths], outputs, "wrong_labels", wrong
    return "multiclass", names[truths], [names[x.argmax(axis=1)] for x in chances], "error", errors


KINDS = pytest.mark.parametrize(
    "kind",
    [
        *("binary", "binary labels", "binary logits", "binary mixed"),
        *("multiclass", "multiclass labels", "multilabel", "regression"),
    ],
)


def core(result):
    sides = (result[side]["metrics"] for side in ("baseline", "candidate"))
    return [
        result["difference"],
        *result["interval"],
        *(x for side in sides for x in side.values()),
    ]


@KINDS
def test_the_difference_is_that_of_the_weighted_mean_losses(kind):
    task, truths, outputs, loss, losses = contest(kind)
    weights = np.random.default_rng(1).choice([0, 0.5, 2], len(truths))
    whole, single, rest = (Comparison(task) for _ in range(3))
    whole.update_many(truths, *outputs, weight=weights)
    result = whole.result()
    assert (result["loss"], result["verdict"]) == (loss, "candidate")
    assert result["difference"] == pytest.approx(np.average(losses[1] - losses[0], weights=weights))
    assert result["interval"][0] < result["difference"] < result["interval"][1] < 0
    for row in range(1100):
        single.update(truths[row], outputs[0][row], outputs[1][row], weight=weights[row])
    rest.update_many(truths[1100:], *(each[1100:] for each in outputs), weight=weights[1100:])
    merged = from_bytes(rest.to_bytes()).merge(pickle.loads(pickle.dumps(single)))
    assert core(merged.result()) == pytest.approx(core(result))


@KINDS
@pytest.mark.parametrize("labels_apart", [False, True])
def test_a_monitor_equals_the_library_by_window(kind, labels_apart, tmp_path):
    task, truths, (first, second), _, _ = contest(kind)
    hours = np.arange(len(truths)) // 50
    is_shadowed = np.arange(len(truths)) % 10 > 0
    role = "y_pred" if "label" in kind or task == "regression" else "y_score"
    records = [
        {"id": row, "timestamp": START.timestamp() + 3600 * hours[row], role: first[row]}
        | ({"new": second[row]} if is_shadowed[row] else {})
        | ({} if labels_apart else {"y_true": truths[row]})
        for row in range(len(truths))
    ]
    labels = [{"id": row, "y_true": truth} for row, truth in enumerate(truths)]
    keys = {"task": task, "state": tmp_path / "s.db", "fields": {"challenger": "new"}}
    keys |= {"labels": {"wait": "7d"}} if labels_apart else {}
    for part in (records[:720], records[720:]):
        with Monitor(**keys) as monitor:
            monitor.consume(part)
    with Monitor(**keys) as monitor:
        for label in labels * labels_apart:
            monitor.add_label(label)
    summary = monitor.query().to_dict()
    alone = Comparison(task)
    for row in np.flatnonzero(is_shadowed):
        alone.update(truths[row], first[row], second[row], window=hours[row])
    assert core(summary["comparison"]) == pytest.approx(core(alone.result()))
    assert (summary["metrics"]["count"], summary["comparison"]["window_count"]) == (1500, 30)
    assert summary["windows"][3]["comparison"]["candidate"]["metrics"]["count"] == 45
    assert "leaves out 150 events" in str(monitor.query())


def test_a_broken_challenger_costs_the_champion_nothing(caplog):
    outputs = [0.9, float("nan"), "oops", [1, 2, 3], {"a": 1}, None, 0.2]
    records = [{"y_true": 1, "y_score": 0.8, "new": output} for output in outputs]
    summary = report(records, task="binary", fields={"challenger": "new"}).to_dict()
    assert (summary["metrics"]["count"], summary["events"]["rejected"]) == (7, 0)
    assert summary["comparison"]["candidate"]["metrics"]["accuracy"] == 0.5
    assert "The comparison leaves out" in caplog.text


def test_another_challenger_starts_afresh(tmp_path):
    for name, count in (("b", 3), ("c", 2)):
        with Monitor(state=tmp_path / "s.db", fields={"challenger": name}) as monitor:
            monitor.consume([{"y_true": 1, "y_score": 0.8, name: 0.9}] * count)
    assert monitor.query().to_dict()["comparison"]["candidate"]["metrics"]["count"] == 2


def test_the_quarterback_adjusted_model_wins():
    name = "nfl_two_models.csv.gz"
    command = "compare", log_path(name), "--task=binary", "--baseline=y_score"
    result = streamkpi_json(*command, "--candidate=y_score_b")
    for side, values in (
        ("baseline", expected(name)),
        ("candidate", expected(name)["second_model"]),
    ):
        values = values["expect"]
        shared = values.keys() & result[side]["metrics"].keys()
        assert len(shared) > 5
        assert {x: result[side]["metrics"][x] for x in shared} == pytest.approx(
            {x: values[x] for x in shared}
        )
    assert (result["loss"], result["verdict"]) == ("brier", "candidate")
    assert result["interval"] == pytest.approx([-0.0094, -0.0014], abs=2e-4)
    log, cdf = pd.read_csv(log_path(name)), result["error_cdf"]
    errors = (log.y_true - log.y_score_b).abs()
    assert cdf["candidate"] == pytest.approx([(errors <= size).mean() for size in cdf["error"]])
    assert (
        "of the baseline's errors are at most"
        in streamkpi(*command, "--candidate=y_score_b").stdout
    )


def test_a_file_with_numbered_classes_and_one_with_columns_of_probabilities(tmp_path):
    _, truths, outputs, _, errors = contest("binary labels")
    numbered = {name: (each == "yes") + 1 for name, each in zip("ab", outputs, strict=True)}
    pd.DataFrame({"label": truths + 1, **numbered}).to_csv(tmp_path / "n.csv")
    flags = "--task=binary", "--baseline=a", "--candidate=b", "--positive=2"
    result = streamkpi_json("compare", tmp_path / "n.csv", *flags)
    assert result["difference"] == pytest.approx(np.mean(errors[1] - errors[0]))
    alone = Comparison(positive=2)
    alone.update_many(truths + 1, *numbered.values())
    assert core(alone.result()) == pytest.approx(core(result))

    _, truths, outputs, _, squares = contest("multiclass")
    tables = [
        pd.DataFrame(x).add_prefix(name) for name, x in zip(("a_", "b_"), outputs, strict=True)
    ]
    pd.concat(tables, axis=1).assign(y_true=truths).to_csv(tmp_path / "p.csv")
    flags = "--task=multiclass", "--baseline=a_*", "--candidate=b_*"
    result = streamkpi_json("compare", tmp_path / "p.csv", *flags)
    assert result["difference"] == pytest.approx(np.mean(squares[1] - squares[0]))


@pytest.mark.parametrize(("correlation", "by_window"), [(0, False), (0.5, True)])
def test_equal_models_seldom_have_a_winner_however_often_one_looks(correlation, by_window):
    runs = [two_models(seed, 20_000, correlation=correlation) for seed in range(40)]
    assert sum(bool(first_verdict(*run, by_window=by_window, step=400)[0]) for run in runs) <= 2


def test_a_better_model_is_named():
    runs = [two_models(seed, rates=(0.1, 0.09)) for seed in range(10)]
    assert {first_verdict(*run, by_window=True, step=1000)[0] for run in runs} == {"candidate"}


def test_a_class_that_has_not_come_yet_names_no_winner():
    """They are equal if 2.5% are positive, and then one in 20 streams has none among 120."""
    comparison = Comparison()
    comparison.update_many([0] * 120, [0.05] * 120, [0.001] * 120)
    assert comparison.verdict() == "undecided"
    comparison.update_many([0] * 5000, [0.05] * 5000, [0.001] * 5000)
    assert comparison.verdict() == "candidate"


def test_windows_that_drift_together_widen_the_interval_and_few_give_none():
    truths, comparison = np.zeros(200), Comparison("regression")
    waves = 2.2 + np.sin(np.arange(200) / 16)
    comparison.update_many(truths[:3], truths[:3] + 2, waves[:3], window=range(3))
    assert comparison.result()["interval"] == [None, None]
    assert "too few windows" in comparison.result()["notes"][0]
    comparison.update_many(truths[3:], truths[3:] + 2, waves[3:], window=range(3, 200))
    assert comparison.verdict() == "undecided"
    assert "windows are correlated" in comparison.result()["notes"][0]


def test_an_invalid_event_names_the_model_and_changes_nothing():
    comparison = Comparison()
    with pytest.raises(InvalidEvent, match="row 1: candidate: y_score must be a finite"):
        comparison.update_many([1, 0], [0.2, 0.3], [0.2, float("nan")])
    with pytest.raises(InvalidEvent, match="y_true is missing"):
        comparison.update_many([1, None], [0.2, 0.3], [0.2, 0.3])
    with pytest.raises(InvalidEvent, match="candidate: "):
        comparison.update(1, 0.2, None)
    assert comparison.to_bytes() == Comparison().to_bytes()
    assert comparison.result()["verdict"] == "undecided"
    with pytest.raises(ValueError, match="threshold is"):
        comparison.merge(Comparison(threshold=0.2))


def test_a_score_of_exactly_one_is_no_label_beside_a_model_that_gives_text(tmp_path):
    rows = ["spam,spam,1.0", "spam,spam,0.9", "ham,ham,0.0", "ham,ham,0.1"] * 50
    (path := tmp_path / "log.csv").write_text("\n".join(["y_true,a,b", *rows]))
    flags = ["--task", "binary", "--positive", "spam", "--baseline", "a", "--candidate", "b"]
    result = streamkpi_json("compare", path, *flags)
    assert (result["candidate"]["metrics"]["accuracy"], result["verdict"]) == (1, "undecided")


@pytest.mark.parametrize("positive", [1, 2])
def test_the_classes_1_and_2_are_labels(positive):
    comparison = Comparison(positive=positive)
    comparison.update_many([1, 2], [1, 2], np.array([1, 2]))
    comparison.update(2, 2, 2)
    assert comparison.baseline.get("accuracy") == comparison.candidate.get("accuracy") == 1
