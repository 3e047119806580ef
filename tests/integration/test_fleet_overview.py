"""The overview of a fleet in Chromium, wide and narrow."""

import shutil
import threading
from contextlib import contextmanager
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from streamkpi.config.fleet import load_fleet
from streamkpi.config.serve import ServeConfig
from streamkpi.outputs.server.app import App
from streamkpi.state.progress import Lag
from support.alerts import stream
from support.browser import assert_shows, opened, pairs
from support.commands import streamkpi_json
from support.serving import HOSTILE, member, served, set_health, unserved

WATCHED = 'serve.port = 0\n[[alerts]]\nname = "floor"\nmetric = "accuracy"\nbelow = 0.75\n'
ODD, LONG = "eu/price v1.2 é?#%", "recommendations_" * 6


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    good, bad = (stream(48, spans).to_dict("records") for spans in ([], [(40, 48)]))
    lags = {"predictions": Lag(1_234_567, "records", False)}
    set_health(member(folder, "churn", records=good, more=WATCHED))
    set_health(member(folder, "fraud", records=bad, more=WATCHED), lags=lags)
    set_health(member(folder, "price", ODD, "regression"))
    member(folder, "pets", HOSTILE, "multiclass")
    member(folder, "damaged", LONG).with_suffix(".db").write_text("x" * 999)
    return folder


class ThreadedServer(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *arguments):
        """Requests are of no interest."""


@contextmanager
def under_a_prefix(app):
    """As behind a proxy, which answers nothing outside the prefix."""
    mounted = DispatcherMiddleware(NotFound(), {"/team/kpi": app})
    with make_server("127.0.0.1", 0, mounted, ThreadedServer, QuietHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/team/kpi/"
        finally:
            server.shutdown()


def row_of(page, name):
    return page.locator(".fleet tr", has=page.get_by_role("link", name=name, exact=True))


@pytest.mark.parametrize("width", [1280, 1060, 360])
def test_the_overview_shows_the_worst_first_and_equals_query(browser, fleet, width):
    result = streamkpi_json("query", fleet / "fraud.toml", "--since", "24h")
    size = {"width": width, "height": 800}
    with served(fleet) as url, opened(browser, url + "/", viewport=size) as page:
        expect(page.get_by_role("status")).to_have_text("3 of 5 models need attention")
        expect(page.locator(".fleet th a")).to_have_text([LONG, HOSTILE, "fraud", ODD, "churn"])
        states = ["failed", "stopped", "firing", "no rules", "healthy"]
        expect(page.locator(".state > b")).to_have_text(states)
        expect(row_of(page, LONG)).to_contain_text("not a database")
        fraud = row_of(page, "fraud")
        expect(fraud.locator("li")).to_contain_text(["floor"])
        assert_shows(fraud.locator(".metric b").inner_text(), result["metrics"]["roc_auc"])
        expect(fraud.locator(".metric")).to_contain_text("worse")
        expect(fraud.locator(".traffic")).to_contain_text("2,400 in 24h")
        expect(fraud.locator(".coverage")).to_have_text("100%")
        expect(fraud.locator(".lag")).to_have_text("1,234,567 records")
        falling, steady = (
            row.locator("path").first.evaluate("path => path.getBBox().height")
            for row in (fraud, row_of(page, "churn"))
        )
        assert falling > steady > 0

        assert page.evaluate("document.documentElement.scrollWidth") <= width
        for cell in page.locator(".fleet tbody :is(th, td)").all():
            expect(cell).to_be_visible()
            assert cell.evaluate("cell => cell.scrollWidth <= cell.clientWidth + 1")


def test_each_page_and_the_way_back_work_under_a_path_prefix(browser, fleet):
    app = App(list(load_fleet([fleet]).values()), ServeConfig())
    with under_a_prefix(app) as url, opened(browser, url) as page:
        for name, stem, lead in ((ODD, "price", "mae"), (HOSTILE, "pets", "accuracy")):
            page.get_by_role("link", name=name).click()
            expect(page.locator("h1")).to_contain_text(name)
            page.wait_for_selector(".js-plotly-plot")
            page.get_by_role("link", name="BR", exact=True).click()
            expect(page.locator(".filter b")).to_have_text("country = BR")
            flags = "--since", "24h", "--where", "country=BR"
            result = streamkpi_json("query", fleet / f"{stem}.toml", *flags)
            assert_shows(pairs(page, "#kpis")[lead][0], result["metrics"][lead])
            page.get_by_role("link", name="All models").click()
            expect(page).to_have_url(url)
        page.get_by_role("link", name=LONG).click()
        expect(page.locator("#overview")).to_contain_text("not a database")


def test_the_overview_follows_new_records_failures_and_reloads(browser, fleet, tmp_path):
    folder = shutil.copytree(fleet, tmp_path / "fleet")
    churn, fraud = load_fleet([folder / "churn.toml", folder / "fraud.toml"]).values()
    app = App([churn, fraud], ServeConfig())
    with under_a_prefix(app) as url, opened(browser, url) as page:
        expect(page.locator(".fleet th a")).to_have_text(["fraud", "churn"])
        page.get_by_role("link", name="churn").focus()
        with unserved(folder / "churn.toml") as monitor:
            monitor.consume(stream(1, per_hour=500, first=48))
        app.update([churn, fraud], {"churn": f"a gap in {HOSTILE}"})
        expect(page.locator(".state > b")).to_have_text(["failed", "firing"])
        expect(row_of(page, "churn")).to_contain_text(f"a gap in {HOSTILE}")
        expect(row_of(page, "churn")).to_contain_text("2,800 in 24h")
        expect(page.get_by_role("link", name="churn")).to_be_focused()
        expect(page).to_have_title("(!) Models")

    with under_a_prefix(app) as url, browser.new_page() as page:  # which logs the 410
        page.goto(url)
        app.update([fraud], {})
        expect(page.locator("h1")).to_contain_text("fraud")
