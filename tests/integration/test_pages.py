"""HTML files in Chromium: what a reader sees on a screen, on a phone and on paper."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from streamkpi import report
from streamkpi.errors import ConfigError
from support.alerts import QUALITY, stream
from support.browser import opened, rows, traces
from support.commands import streamkpi
from support.data import log_path
from support.forecasts import COLUMNS, deliveries, exact

PHONE = {"width": 390, "height": 800}
COMPARE = ["--task", "regression", "--baseline", "y_pred", "--candidate", "newer"]
NAMES = ["山田\u3000太郎", "علی\u200cرضا", "no\u00a0break"]  # noqa: RUF001


@pytest.fixture
def page_of(browser, tmp_path):
    """Opens the page that a command makes of a log, which is a path or a frame."""

    def open_page(command, log, *flags, **options):
        if isinstance(log, pd.DataFrame):
            log.to_csv(tmp_path / "log.csv", index=False)
            log = tmp_path / "log.csv"
        streamkpi(command, log, *flags, "--format", "html", "--output", tmp_path / "page.html")
        return opened(browser, (tmp_path / "page.html").as_uri(), **options)

    return open_page


def ratings():
    errors = np.repeat([-1, 0, 1], [60, 380, 60])
    return pd.DataFrame({"y_true": 3 + errors, "y_pred": 3, "newer": 4, "shop": ["a", "b"] * 250})


def test_a_quantile_page_draws_nominal_against_observed_coverage(page_of):
    frame = deliveries()
    inside = exact(frame)["interval_coverage"]
    with page_of("report", frame, "--window", "1h") as page:
        observed, _ = traces(page, "Interval coverage")
        assert (observed["x"], observed["y"]) == ([0.8], [inside])
        below = [(frame.y_true <= frame[name]).mean() for name in COLUMNS]
        assert traces(page, "Quantile coverage")[0]["y"] == below
        assert rows(page, '[aria-label="Central intervals"]')[0][1] == f"{inside:.4f}"
        menu = page.locator("#choice-kpi option").all_inner_texts()
        assert [x for x in menu if "coverage" in x] == ["interval_coverage", "label coverage"]


def axis_of(page, label):
    plot = page.locator(f'[aria-label="{label}"] .js-plotly-plot')
    return plot.evaluate("({layout: {xaxis}}) => ({type: xaxis.type, range: xaxis.range})")


@pytest.mark.parametrize(
    "call",
    [
        ["report", "--task", "regression"],
        ["compare", *COMPARE],
        ["tree", "--target", "y_true"],
        ["splits", "--target", "y_true"],
    ],
    ids=lambda call: call[0],
)
def test_a_page_names_its_input_and_its_filter(page_of, call):
    with page_of(call[0], ratings(), *call[1:], "--where", "shop=a") as page:
        expect(page.get_by_text("log.csv")).to_be_in_viewport()
        expect(page.get_by_text("Only records with shop = a.")).to_be_in_viewport()


@pytest.mark.parametrize("view", ["to_html", "_repr_html_"])
def test_rejected_records_show_at_the_top(browser, tmp_path, view):
    records = [{"y_true": 1, "y_pred": "?" if at % 5 > 2 else at} for at in range(500)]
    html = getattr(report(records, task="regression"), view)()
    (file := tmp_path / "page.html").write_text(html)
    with opened(browser, file.as_uri()) as page:
        expect(page.get_by_text("200 of 500 records were rejected.")).to_be_in_viewport()


def test_whole_number_errors_each_have_a_bar(page_of):
    with page_of("report", ratings(), "--task", "regression") as page:
        (bars,) = traces(page, "Share of each error")
        assert (bars["x"], bars["y"]) == ([-1, 0, 1], [0.12, 0.76, 0.12])
        for label in ("Share of each error", "Cumulative (CDF)"):
            assert axis_of(page, label)["range"] == [-1.6, 1.6]
        expect(page.locator("#errors")).to_contain_text("The charts show every error.")


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_compare_names_its_models_and_draws_steps_on_a_scale_that_suits(page_of, scale):
    log, label = ratings(), "Errors, cumulative: higher is better"
    if scale == "log":
        log["y_true"] = np.random.default_rng(0).lognormal(1, 3, len(log))
    with page_of("compare", log, *COMPARE) as page:
        assert axis_of(page, label)["type"] == scale
        assert [each["line"]["shape"] for each in traces(page, label)] == ["hv", "hv"]
        expect(page.get_by_text("the candidate is newer.")).to_be_in_viewport()


@pytest.mark.parametrize(
    "call",
    [["report", "--segment", "who"], ["tree", "--target", "y_true", "--folds", "10"]],
    ids=lambda call: call[0],
)
def test_names_show_as_written_unless_they_could_deceive(page_of, call):
    who = [*NAMES, "a\u202eb<img>"] * 40
    log = pd.DataFrame({"who": who, "y_true": [0, 1] * 80, "y_pred": 1})
    with page_of(call[0], log, *call[1:]) as page:
        text = page.locator("main").inner_text()
        assert all(name in text for name in [*NAMES, "a\\u202eb<img>"])
        assert "\u202e" not in text
        assert "\\n" not in text
        if call[0] == "tree":
            assert page.locator("pre").inner_text().count("\n") > 10


def test_causes_and_hover_texts_show_names_as_written(browser, tmp_path):
    names, file = [NAMES[0], "a\u202e\x1b[2J"], tmp_path / "page.html"
    log = stream(80, [(70, 80)], where="BR")
    log["country"] = log.country.replace({"BR": "".join(names)})
    result = report(log, window="1h", segments=["country"], alerts=[QUALITY])
    cause = f"country = {NAMES[0]}a\\u202e\\x1b[2J:"
    assert cause in result.to_html()
    assert cause in result.to_dict()["alerts"][0]["causes"][0]["summary"]
    assert not {"\x1b", "\u202e"} & set(f"{result}{result.explain()}")

    file.write_text(report([{"y_true": names, "y_pred": names}], task="multilabel").to_html())
    with opened(browser, file.as_uri()) as page:
        (points,) = traces(page, "Precision and recall of each label")
        assert set(points["text"]) == {NAMES[0], "a\\u202e\\x1b[2J"}


def test_a_printed_timeline_fits_the_paper(page_of):
    width = "document.querySelector('#timeline .main-svg').getBoundingClientRect().width"
    with page_of("report", log_path("bike_regression.csv.gz"), "--window", "1d") as page:
        on_screen = page.evaluate(width)
        page.evaluate(f"addEventListener('beforeprint', () => window.printed = {width})")
        page.pdf(format="A4")
        assert 500 < page.evaluate("printed") < 680 < on_screen
        expect(page.locator("#timeline .main-svg").first).to_have_css("width", f"{on_screen:g}px")
        page.get_by_text("As a table").click()
        expect(page.locator("#timeline")).to_contain_text("The latest 100 of")


def test_without_scripts_only_the_true_matrix_shows(page_of):
    log = log_path("cifar10_multiclass.jsonl.gz")
    with page_of("report", log, java_script_enabled=False) as page:
        expect(page.locator(".matrix:visible")).to_have_count(1)
        expect(page.locator("#classes .matrix")).to_be_visible()
        expect(page.locator("#threshold")).to_be_hidden()
        page.emulate_media(media="print")
        expect(page.locator("#classes")).to_have_css("break-inside", "auto")


def test_a_large_tree_starts_at_its_root_and_unfolds(page_of):
    log = log_path("electricity_drift.csv.gz")
    with page_of("tree", log, "--errors", "--sample", 5000) as page:
        expect(page.locator(".node").first).to_be_in_viewport()
        shown = page.locator(".node:visible").count()
        assert 3 <= shown <= 17 < page.locator(".node").count()
        assert page.locator(".tree").evaluate("tree => tree.scrollWidth <= tree.clientWidth")
        page.locator("details:not([open]) > summary:visible").first.click()
        assert page.locator(".node:visible").count() > shown


def test_a_phone_shows_whole_names_and_the_sorted_column(page_of):
    names = [f"electronics/computers/accessories/{end}" for end in ("mice", "hubs", "pads", "fans")]
    truth, guess = np.random.default_rng(0).choice(names, (2, 400))
    log = pd.DataFrame({"y_true": truth, "y_pred": guess, "shelf": guess})
    with page_of("report", log, "--segment", "shelf", viewport=PHONE) as page:
        is_cut = "x => x.scrollWidth > x.clientWidth + 1 || x.scrollHeight > x.clientHeight + 1"
        labels = page.locator("#classes .matrix th, #classes .matrix th span")
        assert labels.evaluate_all(f"all => all.map({is_cut})") == [False] * 16
        assert {row[0] for row in rows(page, "#classes .matrix")} == set(names)
        for label, column in [("By class", "f1"), ("By shelf", "accuracy")]:
            table = page.get_by_role("region", name=label)
            cell = table.get_by_role("columnheader", name=column, exact=True).bounding_box()
            frame = table.bounding_box()
            assert cell["x"] + cell["width"] <= frame["x"] + frame["width"] + 1


def test_a_phone_shows_whichever_column_the_address_sorts_by(page_of):
    with page_of("report", stream(5), "--segment", "country", viewport=PHONE) as page:
        page.evaluate("choose('sort', 'log_loss')")
        table = page.get_by_role("region", name="By country")
        cell, frame = table.locator("td[data-place]").last.bounding_box(), table.bounding_box()
        assert cell["x"] + cell["width"] <= frame["x"] + frame["width"] + 1


def test_a_phone_shows_both_models_of_a_comparison(page_of):
    with page_of("compare", ratings(), *COMPARE, viewport=PHONE) as page:
        assert page.locator("#contest .wide").evaluate("x => x.scrollWidth <= x.clientWidth")


def test_the_demo_opens_on_the_metric_that_broke(browser, tmp_path):
    streamkpi("demo", cwd=tmp_path, subprocess_only=True)
    with opened(browser, (tmp_path / "streamkpi-demo.html").as_uri()) as page:
        expect(page.locator("#choice-kpi")).to_have_value("f1")
        expect(page.locator("#verdict")).to_contain_text("sensor_1")


def test_a_page_cannot_open_on_an_unknown_metric():
    with pytest.raises(ConfigError, match="is not a metric"):
        report(ratings(), task="regression").to_html(metric="f1")
