"""`--gate`, and rules on a file without times."""

import pytest

from streamkpi import report
from support.alerts import FLOOR, stream
from support.commands import streamkpi
from support.files import written
from support.on_call import fed, toml_for


@pytest.mark.parametrize("columns", [[], ["timestamp"]], ids=["timed", "untimed"])
@pytest.mark.parametrize(("bad", "status"), [([], 0), ([(2, 8)], 3)])
def test_a_report_fails_if_a_rule_fires(tmp_path, columns, bad, status):
    toml = written(tmp_path, 'window = "1h"\n' + toml_for(tmp_path).read_text(), "m.toml")
    log = written(tmp_path, stream(8, bad).drop(columns=columns).to_csv())
    done = streamkpi("report", log, "--config", toml, "--gate", status=status)
    assert "Binary model, 800 events" in done.stdout
    assert ("The gate fails. Firing: 'floor', 'by-country'." in done.stderr) == bool(status)


def test_a_query_fails_while_a_rule_fires(tmp_path):
    fed(toml := toml_for(tmp_path), stream(8, [(2, 8)]))
    streamkpi("query", toml, "--gate", status=3)
    fed(toml, stream(8, first=8))
    assert "fired earlier: 'by-country', 'floor'" in streamkpi("query", toml, "--gate").stderr
    streamkpi("query", toml, "--gate", "--where", "country=br", status=2)


def test_a_gate_needs_a_rule(tmp_path):
    log = written(tmp_path, stream(1).to_csv())
    assert "no [[alerts]]" in streamkpi("report", log, "--gate", status=2).stderr


@pytest.mark.parametrize(
    ("pair", "status"), [(("y_score", "y_true2"), 0), (("y_true2", "y_score"), 3)]
)
def test_a_comparison_fails_if_the_candidate_is_worse(tmp_path, pair, status):
    log = stream(8)
    path = written(tmp_path, log.assign(y_true2=0.1 + 0.8 * log.y_true).to_csv())
    flags = "--task", "binary", "--baseline", pair[0], "--candidate", pair[1], "--gate"
    streamkpi("compare", path, *flags, status=status)


@pytest.mark.parametrize("has_join", [False, True])
def test_each_figure_is_judged_over_the_whole_of_a_file_without_times(has_join):
    log = stream(8).drop(columns="timestamp").assign(f=[None, 1, 2, 3] * 200)
    reference = log.assign(f=log.f + 10)
    log.loc[:7, "y_score"] = float("inf")
    used = log[8:]
    expected = {
        "accuracy": ((used.y_score >= 0.5) == used.y_true).mean(),
        "positive_rate": (used.y_score >= 0.5).mean(),
        "count": 792,
        "coverage": 1,
        "rejected": 8 / (1592 if has_join else 800),
        "missing": 0.25,
    }
    rules = [
        {"name": name, "metric": name, "above": 0.9, "over": "24h"}
        | ({"field": "f"} if name in ("missing", "psi") else {})
        for name in [*expected, "psi"]
    ]
    rules += [{"name": "drift", "drift": "loss"}, FLOOR | {"min_count": 1000}]
    keys = {"labels": used[["id", "y_true"]]} if has_join else {}
    log = log.drop(columns=["y_true"] * has_join)
    result = report(log, alerts=rules, features=["f"], reference=reference, **keys)
    found = {rule["name"]: rule for rule in result.to_dict()["rules"]}
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    states = [found[name]["state"] for name in ("missing", "count", "psi", "drift", "floor")]
    assert states == ["ok", "firing", "firing", "no data", "no data"]
    assert "count is 792 in all" in str(result)
    assert "A rule is firing" in result.to_html()


def test_a_file_whose_first_times_are_blank_is_judged_by_window(tmp_path):
    log = stream(40, [(34, 40)])
    log.loc[:2500, "timestamp"] = None
    path = written(tmp_path, log.to_csv())
    streamkpi("report", path, "--config", toml_for(tmp_path), "--gate", status=3)
