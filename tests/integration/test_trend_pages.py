"""Where and when a model got worse, as Chromium shows it in a file and on the live page."""

import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from streamkpi import Monitor, report
from support.alerts import hours, stream
from support.browser import assert_shows, opened, rows, traces
from support.commands import streamkpi
from support.data import log_path
from support.serving import HOSTILE

OVER_TIME = "The metric in each window"
# Each element's lightness from 0 to 255, which is all that a grey print or any eye is sure to see.
LIGHTNESS = """all => all.map(each => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d");
  pen.fillStyle = getComputedStyle(each).backgroundColor;
  pen.fillRect(0, 0, 1, 1);
  const [red, green, blue] = pen.getImageData(0, 0, 1, 1).data;
  return 0.299 * red + 0.587 * green + 0.114 * blue;
})"""


def lightness(strip):
    return strip.locator("i").evaluate_all(LIGHTNESS)


def shaded(strip):
    """For each cell, whether it stands out from the page."""
    return [each < 215 for each in lightness(strip)]


def heat_row(page, name):
    return page.locator(".heat-row", has=page.get_by_text(name, exact=True))


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """30 days. One country fails from day 20, `amount` shifts then, and `age` is lost on day 25."""
    log, random = stream(720, [(480, 720)], per_hour=25, where="BR"), np.random.default_rng(1)
    at, log["country"] = hours(log), log.country.replace("BR", HOSTILE)
    log["amount"] = random.normal(100, 10, len(log)) + 30 * (at >= 480)
    log["age"] = np.where((at // 24 == 25) & (log.id % 2 == 0), np.nan, log.id % 7)
    log["device"] = np.where(log.id == 5, "a rare name", random.choice(["web", "ios"], len(log)))
    result = report(log, window="1h", segments=["country"], features=["device", "age", "amount"])
    (file := tmp_path_factory.mktemp("trends") / "page.html").write_text(result.to_html())
    baseline_end = pd.Timestamp(result.to_dict()["drift"][0]["baseline"]["end"]).timestamp()
    return log.assign(is_later=log.timestamp >= baseline_end), file.as_uri()


def test_the_electricity_model_got_worse_in_the_morning_most(browser, tmp_path):
    path, file = log_path("electricity_drift.csv.gz"), tmp_path / "page.html"
    flags = ["--window", "1d", "--segment", "time_of_day", "--format", "html", "--output", file]
    streamkpi("report", path, *flags)
    with opened(browser, file.as_uri()) as page:
        expect(sentence := page.locator("#declines p").first).to_be_in_viewport()
        start, end, *figures = re.search(
            r"was worse from (\S+) to (\S+) UTC.*accuracy fell from (\S+) to (\S+),"
            r".*most for time_of_day = morning \((\S+) to (\S+)\)",
            sentence.text_content(),
        ).groups()
        assert "1997-05-15" < start < "1997-07"
        assert "1998-04-15" < end < "1998-06"
        log = pd.read_csv(path).eval("is_right = y_true == y_pred")
        spans = log[log.timestamp < start], log[log.timestamp.between(start, end)]
        mornings = [each[each.time_of_day == "morning"] for each in spans]
        for text, events in zip(figures, [*spans, *mornings], strict=True):
            assert_shows(text, events.is_right.mean())

        names = page.locator("#segment-trends .name").all_inner_texts()
        assert names == ["morning", "afternoon", "evening", "night"]
        morning, night = (lightness(heat_row(page, name)) for name in ("morning", "night"))
        assert np.mean(morning[14:20]) < min(night) - 50  # November 1997 to April 1998
        assert min(morning[:6]) > max(morning[14:20])
        (line,) = traces(page, OVER_TIME)  # every window has its labels, so there is no estimate
        assert (line["name"], len(line["y"])) == ("accuracy", 118)
        expect(page.locator("#timeline")).to_contain_text("824 windows, so each point merges")


def test_features_show_when_they_moved_and_open_on_their_distribution(browser, broken):
    log, url = broken
    with opened(browser, url, java_script_enabled=False) as page:
        names = page.locator("#feature-trends .name").all_inner_texts()
        assert names[:2] == ["amount", "age"]
        assert shaded(heat_row(page, "amount")) == [False] * 20 + [True] * 10
        assert not any(shaded(heat_row(page, "device")))
        missing = heat_row(page, "age").get_by_label("Missing share over time")
        assert shaded(missing) == [day == 25 for day in range(30)]
        expect(heat_row(page, "age")).to_contain_text("missing up to 50.0%")

        expect(table := page.get_by_label("Distribution of amount")).to_be_hidden()
        heat_row(page, "amount").click()
        expect(table).to_be_visible()
        label, *shares = rows(page, '[aria-label="Distribution of amount"]')[-1]
        is_above, is_later = log.amount > float(label.removeprefix("above ")), log.is_later
        expected = [100 * is_above[~is_later].mean(), 100 * is_above[is_later].mean()]
        assert [float(x.rstrip("%")) for x in shares[:2]] == pytest.approx(expected, abs=0.3)
        assert "a rare name" not in page.content()


@pytest.mark.parametrize(
    ("media", "scheme", "width"),
    [("screen", "light", 390), ("screen", "dark", 1280), ("print", "light", 720)],
)
def test_heat_maps_fit_and_need_no_colour_vision(browser, broken, media, scheme, width):
    viewport = {"width": width, "height": 800}
    with opened(browser, broken[1], color_scheme=scheme, viewport=viewport) as page:
        page.emulate_media(media=media)
        heat_row(page, "amount").click()
        for section in ("#declines", "#segment-trends", "#feature-trends"):
            assert page.locator(section).evaluate("x => x.scrollWidth <= x.clientWidth")
            assert page.locator(section).bounding_box()["width"] <= width
        expect(page.locator("#segment-trends .name").first).to_have_text(HOSTILE)
        first = heat_row(page, HOSTILE).locator("i").first
        assert first.bounding_box()["width"] > 8
        expect(first).to_have_css("print-color-adjust", "exact" if media == "print" else "economy")
        for key in page.locator(".key:has(.level-1)").all():
            levels = first.evaluate_all(LIGHTNESS) + lightness(key)
            assert min(np.diff(levels) * (1 if scheme == "dark" else -1)) > 15


def test_the_live_page_names_a_decline_only_once_its_labels_are_in(browser):
    log = stream(48, [(30, 48)], where="BR", per_hour=150)
    labels = log[["id", "y_true", "timestamp"]]
    is_early = (hours(log) < 30) | (log.id % 2 == 0)
    keys = {"segments": ["country"], "labels": {"wait": "20h"}, "serve": {"port": 0}}
    with Monitor(**keys) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=labels[is_early])
        with opened(browser, monitor.url + "/?since=all") as page:
            expect(heat_row(page, "BR").locator("i.waiting")).to_have_count(18)
            last = heat_row(page, "BR").locator("i").last
            expect(last).to_have_css("background-image", re.compile("repeating-linear-gradient"))
            expect(last).to_have_attribute("title", re.compile("so far$"))
            expect(page.locator("#declines, #segment-trends .bad")).to_have_count(0)
            estimates = traces(page, OVER_TIME)[-1]
            assert estimates["name"] == "estimate, without labels"
            assert [each is not None for each in estimates["y"]] == [False] * 30 + [True] * 18

            monitor.consume(labels=labels[~is_early])
            sentence = page.locator("#declines")
            expect(sentence).to_contain_text("has been worse since 2024-03-02 06:00 UTC")
            expect(sentence).to_contain_text(re.compile(r"most for country = BR \([^)]*\)\."))
            expect(page.locator("i.waiting")).to_have_count(0)
            assert shaded(heat_row(page, "BR"))[30:] == [True] * 18

            page.get_by_role("link", name="DE, over time").click()
            expect(page.locator(".filter b")).to_have_text("country = DE")
            expect(page.locator("#timeline")).to_be_visible()
            expect(sentence).to_have_count(0)
