"""The tree, against Weka's published figures and made-up weak spots."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from streamkpi.analysis.trees.rows import Attribute, Rows
from streamkpi.analysis.trees.tree import Tree, stratified_folds
from support.analyses import log_of
from support.commands import streamkpi, streamkpi_json
from support.data import log_path


@pytest.mark.parametrize("name", ["buys_computer", "buys_computer_textbook"])
def test_the_published_report(name, tmp_path):
    folds = pd.read_csv(log_path(f"weka/{name}_j48.csv"))[["id", "fold"]]
    pd.read_csv(log_path(f"weka/{name}.csv")).merge(folds).to_csv(tmp_path / "t.csv", index=False)
    command = "tree", tmp_path / "t.csv", "--target", "buys_computer", "--folds", "fold"
    printed = log_path(f"weka/{name}_j48_report.txt").read_text().split("\n\n")[2]
    assert printed.count("\n") == 3
    assert printed in streamkpi(*command).stdout
    result = streamkpi_json(*command)
    assert (result["leaves"], result["size"]) == (3, 5)
    weka = json.loads(log_path(f"weka/{name}_j48.json").read_text())["full_precision"]
    metrics, classes = result["validation"]["metrics"], result["validation"]["classes"]
    ours = [metrics[x] for x in ("accuracy", "kappa", "probability_mae", "probability_rmse")]
    assert ours == pytest.approx([weka[x] for x in ("accuracy", "kappa", "mae", "rmse")])
    assert [metrics["rae"], metrics["rrse"]] == pytest.approx(
        [weka["rae_percent"] / 100, weka["rrse_percent"] / 100]
    )
    for label, theirs in weka["per_class"].items():
        areas = classes[label]["roc_auc"], classes[label]["average_precision"]
        assert areas == pytest.approx((theirs["roc_area"], theirs["prc_area"]))


@pytest.mark.parametrize("weight", [1, 1e12])
def test_tiny_numbers_can_be_split(weight):
    values = np.arange(60) * 1e-9
    data = Rows(
        [Attribute("x", values, None)], ["a", "b"], np.arange(60) // 30, np.full(60, weight)
    )
    assert Tree(data, np.arange(60)).figures()["tree"]["branches"][0]["value"] == values[29]


def test_folds_are_stratified():
    classes = np.random.default_rng(0).choice(3, 503, p=[0.8, 0.15, 0.05])
    counts = pd.crosstab(stratified_folds(classes, 10), classes)
    assert (counts.max() - counts.min()).max() == 1


def with_a_weak_spot(path, rate, size):
    random = np.random.default_rng(0)
    fields = {
        "country": random.choice(["DE", "BR", "NA", "FR"], size),
        "app": random.choice(["4.9", "4.10", "4.1"], size),
        "amount": random.lognormal(size=size).round(2),
    }
    is_weak = (fields["country"] == "BR") & (fields["app"] == "4.10")
    is_wrong = random.random(size) < np.where(is_weak, rate, 0.1)
    log_of(is_wrong, np.arange(size), random, **fields).to_csv(path, index=False)
    return path, "--errors", "--categorical", "app"


def test_errors_lead_to_one_country_on_one_version_in_a_sample(tmp_path):
    arguments = with_a_weak_spot(tmp_path / "t.csv", 0.8, 30_000)
    result = streamkpi_json("tree", *arguments, "--sample", 5000, "--folds", 3)
    assert (result["count"], result["sampled_from"]) == (5000, 30_000)
    assert "sample of 5,000 of the 30,000 rows" in " ".join(result["notes"])
    assert result["validation"]["metrics"]["accuracy"] == pytest.approx(0.89, abs=0.015)

    def paths(node, path=frozenset()):
        for branch in node.get("branches", ()):
            yield from paths(branch, path | {branch["value"]})
        yield from [path] * ("branches" not in node and node["class"] == "wrong")

    assert list(paths(result["tree"])) == [{"BR", "4.10"}]


@pytest.mark.parametrize(("rate", "expected"), [(0.3, [{"BR", "4.10"}]), (0.1, [])])
def test_a_spot_that_pruning_hides_is_still_named(tmp_path, rate, expected):
    result = streamkpi_json("tree", *with_a_weak_spot(tmp_path / "t.csv", rate, 8000))
    assert result["size"] == 1
    assert [{x["value"] for x in spot["conditions"]} for spot in result["hotspots"]] == expected
    assert all(abs(spot["error_rate"] - rate) < 0.04 for spot in result["hotspots"])


@pytest.mark.parametrize("command", ["tree", "splits"])
def test_users_text_stays_text(command, tmp_path):
    hostile = "</style><img src=x onerror=alert(1)>\x1b[2J"
    rows = [{hostile: value, "y": value} for value in (hostile, "plain")] * 6
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    arguments = command, tmp_path / "t.jsonl", "--target", "y"
    assert "\x1b" not in streamkpi(*arguments).stdout
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), texts.append
    parser.feed(streamkpi(*arguments, "--format", "html").stdout)
    assert not {"img", "script", "link"} & set(tags)
    assert "</style><img src=x" in "".join(texts)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --target"),
        ("--target app --errors", "either --target"),
        ("--target contry", "did you mean 'country'"),
        ("--target amount", "holds quantities"),
        ("--target country --ignore apps", "--ignore: "),
        ("--target country --y-true app", "--y-true: applies only with --errors"),
        ("--errors --tolerance 1", "applies to regression"),
        ("--errors --folds 1", "from 2 to"),
        ("--errors --folds 99", "more than the 50 rows"),
    ],
)
def test_a_wrong_call_is_refused(flags, message, tmp_path):
    path = with_a_weak_spot(tmp_path / "t.csv", 0.1, 50)[0]
    assert message in streamkpi("tree", path, *flags.split(), status=2).stderr
