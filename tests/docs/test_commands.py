"""The `streamkpi` commands in the manual's shell blocks run as written, and do their work.

Each subcommand has a check, which compares its result with scikit-learn or pandas. The log has
two planted faults: app version 4 is always bad, and Brazil goes bad on the last day.
"""

import html
import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.metrics import brier_score_loss, f1_score, roc_auc_score

from support.commands import streamkpi, streamkpi_json
from support.manual import blocks
from support.records import predictions

CONFIGURATION = """
fields = { y_true = "label", y_score = "score" }
segments = ["country"]
features = ["app_version"]
predictions.source = "predictions.csv"
alerts = [
    { name = "loss", drift = "loss", baseline = "2d" },
    { name = "never", metric = "accuracy", below = 0, by = "country" },
]
"""
# The rest need a broker or Spark, and tests/integration/ runs them.
COMMANDS = [
    line
    for block in blocks("sh")
    if not block.id.startswith("first-")  # test_guides.py follows those pages
    for line in block.values[0].splitlines()
    if line.startswith("streamkpi ") and "examples/" not in line and "--spark" not in line
]
TABLE_READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet}


def make_log():
    log = pd.DataFrame(predictions(7 * 24 * 30, seconds_apart=120))
    log = log.rename(columns={"y_true": "label", "y_score": "score"})
    log = log.assign(new_score=log.score**3, app_version=log.index % 5)
    is_broken = (log.app_version == 4) | ((log.timestamp >= "2024-03-07") & (log.country == "BR"))
    return log.assign(label=log.label.mask(is_broken, (log.score < 0.5).astype(int)))


LOG = make_log()
IS_WRONG = LOG.label != (LOG.score >= 0.5)
TIMES = pd.to_datetime(LOG.timestamp)
END = pd.Timestamp("2024-03-08", tz="UTC")


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    LOG.to_csv(folder / "predictions.csv", index=False)
    games = LOG.rename(columns={"score": "elo", "new_score": "elo_with_quarterback"})
    games.to_csv(folder / "games.csv", index=False)
    LOG.rename(columns={"label": "churned"}).to_csv(folder / "customers.csv", index=False)
    (folder / "fraud.toml").write_text(CONFIGURATION)
    streamkpi("run", "fraud.toml", "--until-end", cwd=folder)
    assert streamkpi_json("query", "fraud.toml", cwd=folder)["rules"][0]["state"] == "firing"
    return folder


@pytest.mark.parametrize(
    "line", dict.fromkeys(COMMANDS), ids=lambda line: line.partition("#")[0].strip()
)
def test_a_command_in_the_manual(template, tmp_path, monkeypatch, line):
    monkeypatch.chdir(shutil.copytree(template, tmp_path / "work"))
    arguments = shlex.split(line, comments=True)[1:]
    flags = dict(pairwise([*arguments, ""]))
    # Each subcommand runs once in a new interpreter, where nothing has done its imports for it.
    is_first = line == next(each for each in COMMANDS if each.split()[1] == arguments[0])
    status = 3 if "--gate" in arguments else 0  # the rule on the loss fires
    output = streamkpi(*arguments, status=status, subprocess_only=is_first).stdout
    if flags.get("--format") in TABLE_READERS:
        check_table(TABLE_READERS[flags["--format"]](flags["--output"]))
        return
    if "--output" in flags:
        assert output == ""
        output = Path(flags["--output"]).read_text()
    if flags.get("--format") == "html":
        assert output.rstrip().endswith("</html>")
        output = html.unescape(re.sub(r"(?s)<(script|style).*?</\1>|<.*?>", " ", output))
    CHECKS[arguments[0]](" ".join(output.split()), flags)


def is_in_last(duration):
    return END - pd.Timedelta(duration.replace("d", "D")) <= TIMES


def f1_of(rows, score="score"):
    return f"{f1_score(rows.label, rows[score] >= 0.5):.4f}"


def check_report(text, flags):
    rows = LOG[is_in_last(flags.get("--since", "7d"))]
    assert f" f1 {f1_of(rows)} " in text
    assert f" roc_auc {roc_auc_score(rows.label, rows.score):.4f} " in text
    groups = []
    if "--window" in flags:
        starts = TIMES.dt.floor(flags["--window"].replace("d", "D")).dt.strftime("%Y-%m-%d")
        groups += rows.groupby(starts)
    if "--segment" in flags:
        groups += rows.groupby(flags["--segment"])
    for name, group in groups:
        assert re.search(rf" {name}( 00:00)? {len(group):,} [\d.% ]*{f1_of(group)} ", text)


def check_table(table):
    days = [rows for _, rows in LOG.groupby(TIMES.dt.date)]
    for found, expected in (
        (table[table.segment.isna()], days),
        (table[table.segment_value == "BR"], [rows[rows.country == "BR"] for rows in days]),
    ):
        assert [f"{f1:.4f}" for f1 in found.f1] == list(map(f1_of, expected))


def check_query(text, flags):
    check_report(text, flags)
    assert ("1 alert is firing" if "--format" in flags else "1 alert firing") in text


def check_explain(text, flags):
    recent = is_in_last(flags["--since"])
    before = is_in_last(flags["--against"]) & ~recent if "--against" in flags else ~is_in_last("5d")
    assert f"went from {IS_WRONG[before].mean():.1%} to {IS_WRONG[recent].mean():.1%}" in text
    assert re.findall(r"(\w+ = \w+) got worse", text) == ["country = BR"]


def check_compare(text, flags):
    baseline, candidate = (brier_score_loss(LOG.label, LOG[x]) for x in ("score", "new_score"))
    assert f" brier {baseline:.4f} {candidate:.4f} {candidate - baseline:+.4f} " in text
    assert f" f1 {f1_of(LOG)} {f1_of(LOG, 'new_score')} " in text
    # The log has too few long windows for a verdict.
    verdict = "The baseline, score, is better" if "html" in flags else "The baseline is better"
    assert ("windows are independent" if "--window" in flags else verdict) in text


def check_splits(text, flags):
    def bits(labels):
        return entropy(labels.value_counts(), base=2)

    assert f"{flags['--target']}, in {len(LOG):,} rows: entropy {bits(LOG.label):.4f} bits" in text
    best = re.search(r"─ (?:new_)?score ([\d.]+) .* score \1 [\d. ]+<= ([\d.]+)", text)
    sides = LOG.label.groupby(LOG.score <= float(best[2]))
    gain = bits(LOG.label) - sum(len(side) / len(LOG) * bits(side) for _, side in sides)
    assert best[1] == f"{gain:.4f}"


def check_tree(text, flags):
    assert f"A pruned C4.5 tree for errors, from {len(LOG):,} rows" in text
    condition = "= 4" if "--categorical" in flags else "> 3"
    assert re.search(rf"app_version .*{condition}:? wrong \({sum(LOG.app_version == 4)}\.0\)", text)
    assert ("Cross-validation" in text) == ("--folds" in flags)
    if "--folds" in flags:
        assert f"Cross-validation, in {flags['--folds']} folds" in text


def check_rebaseline(text, flags):
    assert text.startswith("Done")
    result = streamkpi_json("query", "fraud.toml")
    assert result["alerts"][0]["closed_by"] == "a new baseline"
    (rule,) = (each for each in result["rules"] if each["name"] == "loss")
    if "--since" in flags:
        assert pd.Timestamp(rule["baseline"]["start"]) == TIMES[is_in_last(flags["--since"])].min()
        assert rule["state"] == "firing"  # it has evaluated the stored windows again
    else:
        assert not rule.get("baseline")


def check_mute(text, flags):
    result = streamkpi_json("query", "fraud.toml")
    assert text in result["notes"]
    assert bool(result["alerts"][-1]["muted_until"]) == ("--rule" in flags)


def check_unmute(text, flags):
    assert text == "Ended 0 mutes."


CHECKS = {
    "mute": check_mute,
    "unmute": check_unmute,
    "report": check_report,
    "query": check_query,
    "explain": check_explain,
    "compare": check_compare,
    "splits": check_splits,
    "tree": check_tree,
    "rebaseline": check_rebaseline,
}
