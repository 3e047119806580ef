"""The examples, and the Python and TOML in the manual, all run."""

import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

from streamkpi.config.loading import read_toml
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import ROOT
from support.manual import PAGES, blocks, run_example
from support.records import as_csv, predictions


def test_accumulators():
    assert "1,000,000 events" in run_example("accumulators.py")


def test_web_service():
    output = run_example("web_service.py")
    assert "Binary model, 400 events" in output
    assert re.search(r"^phone +\d+", output, re.M)


@pytest.mark.parametrize("code", blocks("python"))
def test_python_in_the_manual(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "predictions.csv").write_text(as_csv(predictions(100)))
    exec(code, {})


@pytest.mark.parametrize("text", blocks("toml"))
def test_toml_in_the_manual(text, tmp_path):
    (tmp_path / "m.toml").write_text(text)
    assert read_toml(tmp_path / "m.toml")["state"]


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name
)
def test_links_in_the_manual(page):
    for name, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def run_on_logs(name, tmp_path):
    run_example(f"{name}.py", tmp_path)
    toml = Path(shutil.copy(ROOT / "examples" / f"{name}.toml", tmp_path))
    streamkpi("run", toml, "--until-end")
    return toml, streamkpi_json("query", toml)


@pytest.mark.slow
def test_chargebacks(tmp_path):
    toml, result = run_on_logs("chargebacks", tmp_path)
    payments = pd.read_csv(tmp_path / "payments.csv", parse_dates=["time"], date_format="ISO8601")
    fraud = payments.payment_id.isin(pd.read_csv(tmp_path / "chargebacks.csv").payment_id)
    day = payments.time.dt.floor("D")
    flagged = (payments.score >= 0.5) & (day + pd.Timedelta("31D") <= payments.time.max())
    assert result["metrics"]["precision"] == pytest.approx(fraud[flagged].mean(), abs=1e-12)
    assert round(result["metrics"]["precision"], 2) == 0.53

    is_mature = day + pd.Timedelta("31D") <= payments.time.max()
    lost = (payments.amount * (fraud & (payments.score < 0.5)))[is_mature]
    by_day, by_channel = lost.groupby(day).sum(), lost.groupby(payments.channel).sum()
    assert result["metrics"]["money_lost"] == pytest.approx(lost.sum(), rel=1e-12)
    mature = [x["metrics"]["money_lost"] for x in result["windows"] if x["mature"]]
    assert mature == pytest.approx(by_day.tolist(), rel=1e-12)
    channels = {x["segment"]["channel"]: x["metrics"]["money_lost"] for x in result["segments"]}
    assert channels == pytest.approx(by_channel.to_dict(), rel=1e-12)
    (alert,), first = result["alerts"], by_day[by_day > 4500].index[0]
    assert first == pd.Timestamp("2026-01-20", tz="UTC")
    assert pd.Timestamp(alert["opened"]) == first + pd.Timedelta("31D")
    assert alert["value"] == pytest.approx(by_day[first])
    assert alert["causes"][0]["segment"] == {"channel": "app"}
    explained = streamkpi_json("explain", toml, "--metric", "money_lost", "--since", "2026-01-20")
    assert explained["recent"]["sum"] == pytest.approx(by_day[first:].sum())
    assert explained["causes"][0]["segment"] == {"channel": "app"}

    toml.write_text(toml.read_text().replace("default = 0", ""))
    without = streamkpi_json("report", tmp_path / "payments.csv", "--config", toml)
    assert without["metrics"]["precision"] == 1


@pytest.mark.slow
def test_forecasts(tmp_path):
    _, result = run_on_logs("forecasts", tmp_path)
    forecasts, sales = (pd.read_csv(tmp_path / f"{name}.csv") for name in ("forecasts", "sales"))
    table = forecasts.merge(sales.drop_duplicates(["sku", "day"], keep="last"), on=["sku", "day"])
    errors = (table.sold - table.forecast).abs().groupby(table.horizon.astype(str)).mean()
    assert len(errors) == 14
    assert_close(
        {row["segment"]["horizon"]: row["metrics"]["mae"] for row in result["segments"]},
        errors.to_dict(),
    )
    assert result["metrics"]["count"] == len(table) > 10 * result["events"]["matched"]
    assert result["events"]["corrected"] == sales.duplicated(["sku", "day"]).sum() > 0
