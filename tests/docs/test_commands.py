"""The `streamkpi` commands in the manual's shell blocks run as they are written."""

import shlex

import pandas as pd
import pytest

from support.commands import streamkpi
from support.manual import blocks
from support.records import predictions

CONFIGURATION = """
features = ["app_version"]
predictions.source = "predictions.csv"
alerts = [{ name = "quality", drift = "loss", baseline = "2d" }]
"""
# The rest need a broker or Spark: test_examples.py and spark/ run those.
COMMANDS = [
    line
    for block in blocks("sh")
    for line in block.values[0].splitlines()
    if line.startswith("streamkpi ") and "examples/" not in line and "--spark" not in line
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    log = pd.DataFrame(predictions(2000, seconds_apart=300))
    log = log.rename(columns={"y_true": "label", "y_score": "score"})
    log = log.assign(new_score=log.score**2, app_version=log.index % 3)
    log.to_csv(folder / "predictions.csv", index=False)
    games = log.rename(columns={"score": "elo", "new_score": "elo_with_quarterback"})
    games.to_csv(folder / "games.csv", index=False)
    log.rename(columns={"label": "churned"}).to_csv(folder / "customers.csv", index=False)
    fields = 'fields = { y_true = "label", y_score = "score" }'
    (folder / "fraud.toml").write_text(fields + CONFIGURATION)
    streamkpi("run", "fraud.toml", "--until-end", cwd=folder)
    return folder


@pytest.mark.parametrize("line", dict.fromkeys(COMMANDS))
def test_a_command_in_the_manual(folder, line):
    arguments = shlex.split(line, comments=True)[1:]
    done = streamkpi(*arguments, cwd=folder)
    if "--output" in arguments:
        assert "</html>" in (folder / arguments[arguments.index("--output") + 1]).read_text()
    else:
        assert done.stdout or done.stderr
