"""A query with `window` is as if the store had those windows, and long ranges are abridged."""

from datetime import timedelta

import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor
from streamkpi.outputs.html.details import details
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.text import summary as text
from streamkpi.query.summary.summary import summarise
from streamkpi.query.trends.trends import trends_of
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.records import label, predicted, predictions
from support.serving import filled, get, get_json, served
from support.stores import config_of, opened

RECORDS = predictions(1200, seconds_apart=300)  # four days and four hours
KEYS = ("events", "metrics", "bounds", "coverage", "segments", "confusion")


@pytest.fixture(scope="module")
def toml(tmp_path_factory):
    return filled(tmp_path_factory.mktemp("store"), "binary", RECORDS, 'window = "10m"')


def without_estimates(result):
    """Their baseline is counted in the store's own windows."""
    rows = [{k: x for k, x in row.items() if "estimate" not in k} for row in result["windows"]]
    return {key: result[key] for key in KEYS} | {"windows": rows}


@pytest.mark.parametrize("window", ["10m", "30m", "1d", timedelta(hours=36)])
def test_it_is_as_if_the_store_had_those_windows(toml, window):
    inside = pd.Timestamp(RECORDS[400]["timestamp"]), pd.Timestamp(RECORDS[700]["timestamp"])
    with Monitor.from_toml(toml) as fine, Monitor(window=window, segments=["country"]) as coarse:
        coarse.consume(RECORDS)
        for span, where in [((), None), (("2d",), {"country": "DE"}), (inside, None)]:
            found, wanted = (
                fine.query(*span, where=where, window=window),
                coarse.query(*span, where=where),
            )
            assert_close(without_estimates(found.to_dict()), without_estimates(wanted.to_dict()))
        by = ["window", "country"]
        pd.testing.assert_frame_equal(found.to_frame(by), wanted.to_frame(by))


@pytest.mark.parametrize("default", [None, 0])
def test_a_longer_window_is_mature_once_all_its_windows_are(default):
    keys = {"labels": {"wait": "5h", "default": default}}
    with Monitor(window="1h", **keys) as fine, Monitor(window="1d", **keys) as coarse:
        for monitor in (fine, coarse):
            labels = [label(n, n + 0.5) for n in range(0, 61, 2)]
            monitor.consume([predicted(n, n) for n in range(61)], labels=labels)
        found, wanted = fine.query(window="1d").to_dict(), coarse.query().to_dict()
    assert [row["mature"] for row in found["windows"]] == [True, True, False]
    assert_close(found["metrics"], wanted["metrics"])
    assert_close(*(without_estimates(x)["windows"][:2] for x in (found, wanted)))


def test_the_command_and_the_server_take_it(toml):
    result = streamkpi_json("query", toml, "--window", "1d")
    assert [row["metrics"]["count"] for row in result["windows"]] == [288] * 4 + [48]
    refusal = streamkpi("query", toml, "--window", "25m", status=2).stderr
    assert "25m is not a multiple of the stored windows, which are 10m long" in refusal
    assert "Try 30m" in refusal
    with served(toml) as url:
        assert get_json(f"{url}/api/query?window=1d") == result
        assert get(f"{url}/api/query?window=5m").status == 400


@pytest.mark.parametrize("window", ["day", "0h", "", 3600, timedelta(milliseconds=1)])
def test_what_is_no_length_is_refused(window):
    with Monitor() as monitor, pytest.raises(ConfigError, match=r"^window: .* is not a duration"):
        monitor.query(window=window)


@pytest.mark.parametrize("flags", [[], ["--where", "country=DE"]])
def test_text_of_many_windows_differs_only_in_its_trend(toml, monkeypatch, flags):
    def lines():
        found = streamkpi("query", toml, *flags).stdout.splitlines()
        return [x for x in found if "▁" not in x], [x for x in found if "▁" in x]

    whole, whole_trend = lines()
    monkeypatch.setattr(text, "MOST_WINDOWS", 50)
    abridged, trend = lines()
    assert abridged == whole
    assert [len(x.split()[1]) for x in trend] == [5] * len(whole_trend) != []  # a bar for each day


def test_abridged_rows_keep_mature_windows_apart():
    with Monitor(window="1h", labels={"wait": "5h", "default": 0}) as monitor:
        labels = [label(n, n + 0.5) for n in range(0, 61, 2)]
        monitor.consume([predicted(n, n) for n in range(3, 61)], labels=labels)
        whole = monitor.query().to_dict()
    with opened(monitor.config) as store:
        abridged = summarise(store, most_windows=10).figures
    counts = [(row["metrics"]["count"], row["mature"]) for row in abridged["windows"]]
    assert counts == [(21, True), (24, True), (7, True), (3, False)]
    assert abridged["abridged"] == {
        "length": "1d",
        "count": 58,
        "counted": 52,
        "latest": whole["windows"],
    }


def test_a_page_of_many_windows_charts_hours_and_lists_windows(toml):
    with opened(config := config_of(toml)) as store:
        summary, metrics, history = summarise(store, most_windows=200)
        values = details(config, summary, metrics, trends_of(history, summary))
    page = fill("details.html", **values, config=config, link=None, where=None, live=None)
    assert len(values["timeline"]["chart"]["times"]) == 100
    assert "has 600 windows, so each point merges those of 1h" in page
    assert "The latest 100 of 600 windows" in page
