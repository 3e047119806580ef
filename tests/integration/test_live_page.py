"""What a reader concludes from the live page, in Chromium: its health, range and maturity."""

import threading
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect
from scipy.stats import binomtest
from werkzeug.serving import make_server

from streamkpi.config.loading import monitor_config
from streamkpi.config.serve import ServeConfig
from streamkpi.outputs.server.app import App
from streamkpi.state.progress import Lag
from streamkpi.times import DAY, now
from support.alerts import stream
from support.browser import pairs, traces
from support.commands import wait_until
from support.records import START
from support.serving import member, set_health, unserved

OVER_TIME = "The metric in each window"
FLOOR = '[[alerts]]\nname = "floor"\nmetric = "accuracy"\nbelow = 0.3\n'
CAUGHT_UP = {"predictions": Lag(0, "records", False)}


@contextmanager
def shown(browser, *tomls, address=""):
    """The page, whose clock the test moves on to each refresh."""
    app = App(list(map(monitor_config, tomls)), ServeConfig())
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    try:
        with browser.new_context() as context:
            page, errors = context.new_page(), []
            page.on("pageerror", errors.append)
            page.clock.install()
            page.goto(f"http://127.0.0.1:{server.server_port}/{address}")
            yield page
            assert errors == []
    finally:
        server.shutdown()
        server.server_close()


def refresh_until(page, selector, text):
    def is_there():
        page.clock.fast_forward(3000)
        return text in " ".join(page.locator(selector).all_inner_texts())

    wait_until(is_there)


def healthy(folder, name="churn", bad=()):
    records = stream(48, bad, per_hour=40).to_dict("records")
    toml = member(folder, name, records=records, more="serve.port = 0\n" + FLOOR)
    set_health(toml, lags=CAUGHT_UP)
    return toml


def late_labels(folder):
    toml = folder / "late.toml"
    toml.write_text('name = "late"\nserve.port = 0\nlabels.wait = "36h"\n' + FLOOR)
    return toml


def feed(toml, hours, *, labels_until):
    """A model that never changes. Positives are labelled in 1 to 10 hours, negatives in 8 to 34."""
    log, random = stream(hours, per_hour=30), np.random.default_rng(0)
    delays = np.where(log.y_true, random.uniform(1, 10, len(log)), random.uniform(8, 34, len(log)))
    labels = pd.DataFrame(
        {"id": log.id, "y_true": log.y_true, "timestamp": log.timestamp + delays * 3600}
    ).sort_values("timestamp")
    labels = labels[labels.timestamp < START.timestamp() + labels_until * 3600]
    with unserved(toml) as monitor:
        monitor.consume(log.drop(columns="y_true"), labels=labels if len(labels) else None)
    set_health(toml, lags=CAUGHT_UP | {"labels": Lag(0, "records", False)})


@pytest.mark.parametrize("is_fleet", [False, True])
def test_a_page_without_its_server_withdraws_the_good_news(browser, tmp_path, is_fleet):
    tomls = [healthy(tmp_path, name) for name in ["churn", "fraud"][: 1 + is_fleet]]
    with shown(browser, *tomls) as page:
        good, title = page.locator("#verdict.good h2").inner_text(), page.title()
        expect(page.locator("main")).to_contain_text("caught up")
        page.route("**/parts/*", lambda route: route.abort())
        refresh_until(page, "#verdict.bad h2", "The server does not answer")
        expect(page).to_have_title(f"(!) The server does not answer: {title}")
        for stale in ("caught up", "healthy"):
            expect(page.locator("main")).not_to_contain_text(stale)
        page.evaluate("scrollTo(0, 5000)")
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.get_by_role("alert")).to_contain_text("UTC")

        page.unroute("**/parts/*")
        refresh_until(page, "#verdict.good h2", good)
        expect(page).to_have_title(title)
        expect(page.locator("main")).to_contain_text("caught up")

        page.route("**/parts/*", lambda route: route.fulfill(status=401))
        refresh_until(page, "#trouble", "log in again")
        expect(page.locator("main")).not_to_contain_text("does not answer")


def test_the_verdict_the_lag_and_the_title_follow_the_monitor(browser, tmp_path):
    toml, away = healthy(tmp_path), {"predictions": Lag(0, "records", True)}
    with shown(browser, toml) as page:
        for health, verdict, lag in [
            ({"last_prediction_at": now() - DAY}, "Predictions have stopped", "nothing new"),
            ({"lags": away}, "The predictions cannot be read", "unknown"),
            ({"saved_at": now() - DAY}, "The monitor is not running", "unknown"),
            ({"is_open": False, "failure": "a gap"}, "The monitor has failed", "unknown"),
        ]:
            set_health(toml, **health)
            refresh_until(page, "#verdict:not(.good) h2", verdict)
            expect(page).to_have_title(f"(!) {verdict}: churn")
            assert pairs(page, "#vitals")["Lag"] == [lag]
        expect(page.locator("#overview")).to_contain_text("a gap")
        expect(page.locator("#overview")).not_to_contain_text("carries on")


def test_a_dead_label_feed_shows_and_the_range_bar_follows_the_first_labels(browser, tmp_path):
    feed(toml := late_labels(tmp_path), 60, labels_until=0)
    with shown(browser, toml) as page:
        expect(page.locator("#verdict.warn h2")).to_have_text("No labels are coming")
        expect(page.locator("nav [aria-current]")).to_have_text("60h")
        feed(toml, 60, labels_until=60)
        refresh_until(page, "nav [aria-current]", "24h")
        expect(page.locator("nav [aria-current]")).to_have_count(1)
        expect(page).to_have_title("late")


def test_waiting_windows_are_apart_and_nothing_is_called_better(browser, tmp_path):
    feed(toml := late_labels(tmp_path), 120, labels_until=120)
    with shown(browser, toml, address="?since=48h&kpi=precision") as page:
        assert {tile[1] for tile in pairs(page, "#kpis").values()} == {"provisional"}
        expect(page.locator('#kpis [title="95% interval"]')).to_have_count(0)
        until = f"{START + timedelta(hours=83):%Y-%m-%d %H:%M}"
        expect(page.locator("#waiting")).to_contain_text(f"final up to {until} UTC")
        final, waiting, _ = traces(page, OVER_TIME)
        assert None not in final["y"][:11]
        assert final["y"][-24:] == [None] * 24
        assert (waiting["line"]["dash"], waiting["y"][-5]) == ("dot", 1)
        expect(page.locator("#timeline .legend")).to_contain_text("waiting for labels")
        page.get_by_role("link", name="Show final figures").click()
        expect(page.locator("#waiting")).to_have_count(0)
        assert pairs(page, "#vitals")["Label coverage"] == ["100%"]
    with shown(browser, toml, healthy(tmp_path)) as page:
        expect(page.locator("tr", has_text="late").last).to_contain_text("provisional")
        expect(page.locator(".trend.waiting")).to_have_count(1)


def test_a_baseline_of_the_first_labels_calls_no_steady_model_better(browser, tmp_path):
    toml = late_labels(tmp_path)
    toml.write_text(
        f'{toml.read_text()}[[alerts]]\nname = "loss"\ndrift = "loss"\nbaseline = "16h"'
    )
    feed(toml, 120, labels_until=120)
    with shown(browser, toml) as page:
        page.get_by_role("link", name="Show final figures").click()
        expect(page.locator("#waiting")).to_have_count(0)
        baseline = pairs(page, "#kpis")["precision"][-1].removeprefix("baseline ")
        assert float(baseline) == pytest.approx(0.9, abs=0.03)
        expect(page.locator("#kpis .good, #kpis .bad")).to_have_count(0)


def test_a_printed_chart_fits_the_paper(browser, tmp_path):
    width = "document.querySelector('#timeline .main-svg').getBoundingClientRect().width"
    with shown(browser, healthy(tmp_path)) as page:
        page.wait_for_selector("#timeline .main-svg")
        page.evaluate(f"addEventListener('beforeprint', () => window.printed = {width})")
        page.pdf(format="A4")
        assert 500 < page.evaluate("printed") < 680


def test_until_alone_and_estimates_under_a_filter(browser, tmp_path):
    more = '[[alerts]]\nname = "loss"\ndrift = "loss"\n'
    toml = member(tmp_path, "churn", more=more)
    with shown(browser, toml, address="?where=country=BR") as page:
        expect(page.locator("#timeline")).to_contain_text("do not show under a filter")
        page.get_by_text("other", exact=True).first.click()
        page.get_by_label("Until").fill((START + timedelta(hours=3)).isoformat())
        page.get_by_label("Until").press("Enter")
        expect(page.locator("#vitals dd").first).to_have_text("30")


def test_the_address_may_name_any_class(browser, tmp_path):
    names = [f"c{at}" for at in range(15)]
    records = [
        {
            "timestamp": START.timestamp(),
            "y_true": name,
            "y_score": {x: 0.86 if x == guess else 0.01 for x in names},
        }
        for name in names
        for guess in (name, name if name == "c14" else "c0")
    ]
    toml = member(tmp_path, "pets", task="multiclass", records=records)
    with shown(browser, toml, address="?class=c14") as page:
        expect(page.locator("#choice-class")).to_have_value("c14")
        assert pairs(page, ".rates")["recall"] == ["1.0000"]
        page.goto(page.url.replace("c14", "zebra"))
        expect(page.locator("#scores")).to_contain_text("no chart for “zebra”")


def test_only_a_change_beyond_chance_is_called_and_intervals_are_drawn(browser, tmp_path):
    with shown(browser, healthy(tmp_path), address="?since=2h&kpi=accuracy") as page:
        tiles = pairs(page, "#kpis")
        gaps = [float(change.split()[1]) / float(value) for value, change, *_ in tiles.values()]
        assert max(gaps) > 0.02
        expect(page.locator("#kpis :is(.good, .bad)")).to_have_count(0)
        value, _, interval, _ = tiles["accuracy"]
        exact = binomtest(round(float(value) * 80), 80).proportion_ci(method="wilson")
        assert interval == f"{exact.low:.4f} to {exact.high:.4f}"
        expect(page.locator("#timeline .errorbar path")).to_have_count(2)
        expect(page.locator("#timeline .legend")).to_contain_text("95% interval")
    with shown(browser, healthy(tmp_path, "fraud", [(46, 48)]), address="?since=2h") as page:
        assert pairs(page, "#kpis")["accuracy"][1].endswith("worse")
