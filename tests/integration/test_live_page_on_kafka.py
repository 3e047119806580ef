"""The page of a real `streamkpi run` on a topic, in Chromium, through a proxy under a sub-path."""

import threading
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect
from werkzeug.exceptions import NotFound
from werkzeug.middleware.http_proxy import ProxyMiddleware
from werkzeug.serving import make_server

from support.alerts import stream
from support.browser import figure, pairs
from support.commands import running, wait_until
from support.serving import address_in
from support.topics import produce

RECORDS = stream(10, per_hour=100).to_dict("records")
# The broker then answers each fetch with one batch, after its longest wait.
SLOW = "kafka.options = { max_partition_fetch_bytes = 1, fetch_min_bytes = 1_000_000 }"


@contextmanager
def proxied(url):
    targets = {"/team/kpi/": {"target": url, "remove_prefix": True}}
    proxy = ProxyMiddleware(NotFound(), targets, timeout=60)
    with make_server("127.0.0.1", 0, proxy, threaded=True) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/team/kpi/"
        finally:
            server.shutdown()


@contextmanager
def watched(browser, folder, source, more=""):
    """The page, and the process that serves it."""
    (toml := folder / "churn.toml").write_text(
        f'name = "churn"\npredictions.source = "{source}"\nserve.port = 0\n{more}\n'
        'alerts = [{ name = "floor", metric = "accuracy", below = 0.3 }]\n'
    )
    with (
        running(toml) as process,
        proxied(address_in(toml.with_suffix(".log"))) as url,
        browser.new_page() as page,
    ):
        page.goto(url + "?since=24h")
        yield page, process


def vitals(page):
    return {name: values[0] for name, values in pairs(page, "#vitals").items()}


def test_the_lag_is_what_the_topic_still_holds(browser, broker, tmp_path):
    topic = broker.new_topic("behind", 1)
    produce(broker, topic, RECORDS, batch_size=1)
    with watched(browser, tmp_path, broker.url(topic), SLOW) as (page, _):
        shown = wait_until(lambda: "offsets" in (each := vitals(page))["Lag"] and each)
    behind = figure(shown["Lag"].removesuffix(" offsets"))
    assert behind > 0
    assert behind + figure(shown["Events with a label"]) == len(RECORDS)


@pytest.mark.slow
def test_the_page_follows_an_outage_of_the_broker_and_a_kill(browser, broker, topic, tmp_path):
    produce(broker, topic, RECORDS[:600])
    with watched(browser, tmp_path, broker.url(topic)) as (page, process):
        verdict = page.locator("#verdict h2")
        expect(page.locator("#vitals")).to_contain_text("caught up")
        expect(verdict).to_have_text("No alert is firing")
        page.wait_for_selector(".js-plotly-plot")

        with broker.stopped():
            expect(verdict).to_have_text("The predictions cannot be read")
            expect(page).to_have_title("(!) The predictions cannot be read: churn")
            assert vitals(page)["Lag"] == "unknown"
        produce(broker, topic, RECORDS[600:])
        wait_until(lambda: vitals(page)["Events with a label"] == "1,000")
        expect(verdict).to_have_text("No alert is firing")
        expect(page).to_have_title("churn")

        process.kill()
        expect(verdict).to_have_text("The server does not answer")
        expect(page).to_have_title("(!) The server does not answer: churn")
        expect(page.locator("main")).not_to_contain_text("caught up")
