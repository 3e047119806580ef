"""One server for several models: its routes, each model's faults, and updates."""

import html
import json
import re
import shutil
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from types import SimpleNamespace

import psutil
import pytest
from msgspec.structs import replace
from werkzeug.test import Client

from streamkpi import Monitor
from streamkpi.config.fleet import load_fleet, page_of
from streamkpi.config.loading import monitor_config
from streamkpi.config.serve import ServeConfig
from streamkpi.outputs.html.sparkline import sparkline
from streamkpi.outputs.server import overview, process
from streamkpi.outputs.server.app import App
from streamkpi.outputs.server.process import ServerProcess
from streamkpi.query.overview import digest_of
from streamkpi.state.progress import Lag
from streamkpi.store.store import Store
from support.alerts import stream
from support.commands import streamkpi, streamkpi_json, wait_until
from support.records import label, predicted
from support.serving import (
    AWKWARD,
    HOSTILE,
    by_model,
    get,
    get_json,
    member,
    served,
    set_health,
)

SERVE = "serve.port = 0\n"
FLOOR = '[[alerts]]\nname = "floor"\nmetric = "accuracy"\nbelow = 0.75\n'
NAMES = ["eu/fraud v1.2", "a", "a/parts/overview", "a/", "../up", "50%2F?#é模", HOSTILE, AWKWARD]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    member(folder, "fraud")
    member(folder, "price", task="regression")
    return folder


@pytest.fixture
def folder(pair, tmp_path):
    """A copy that a test may spoil."""
    return shutil.copytree(pair, tmp_path / "fleet")


def configs_in(folder):
    return list(load_fleet([folder]).values())


def client_of(configs, failures=None, **keys):
    app = App([], ServeConfig(**keys))
    app.update(configs, failures or {})
    return Client(app)


def states_in(page):
    found = re.findall(r'<tr data-key="(.*?)">.*?<b class="\w+">(.*?)</b>', page, re.S)
    return [(html.unescape(name), state) for name, state in found]


def text_of(client, path):
    answer = client.get(path)
    assert answer.status_code == 200, answer.text
    return html.unescape(answer.text)


def test_serve_takes_a_folder_or_files_and_leaves_out_a_model_without_the_table(folder):
    member(folder, "private", more="")
    with served(folder) as url:
        assert states_in(get(url).text) == [("fraud", "stopped"), ("price", "stopped")]
        for name in ("fraud", "price"):
            expected = streamkpi_json("query", folder / f"{name}.toml", "--since", "6h")
            assert get_json(f"{url}/api/query?model={name}&since=6h") == expected
        assert get(f"{url}/models/private/").status == 404
    assert "[serve] table: private" in folder.with_suffix(".served").read_text()
    with served(folder / "fraud.toml", folder / "private.toml") as url:
        assert "<title>fraud</title>" in get(url).text


def test_serve_refuses_tables_that_differ_and_a_fleet_with_none(tmp_path):
    for name, port in (("one", 0), ("two", 0), ("odd", 1)):
        (tmp_path / f"{name}.toml").write_text(f"serve.port = {port}")
    files = [tmp_path / f"{name}.toml" for name in ("one", "two", "odd")]
    refusal = streamkpi("serve", *files, status=2, subprocess_only=True).stderr
    assert "'odd' differs from that of 'one'" in " ".join(refusal.split())
    for file in files:
        file.write_text("")
    refusal = streamkpi("serve", tmp_path, status=2, subprocess_only=True).stderr
    assert "none of the 3 models has a [serve] table" in " ".join(refusal.split())


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "model: name one: choose from 'fraud', 'price'"),
        ("model=frod", "model: none is named 'frod': choose from 'fraud', 'price'"),
        ("model=fraud&model=price", "model: give it once"),
        ("model=fraud&sinse=1h", "did you mean 'since'"),
    ],
)
def test_a_query_must_name_one_model(pair, query, message):
    answer = client_of(configs_in(pair)).get(f"/api/query?{query}")
    assert answer.status_code == 400
    assert message in answer.json["error"]


def test_a_single_model_is_at_the_root_and_links_from_its_fleet_still_work(pair):
    client = client_of(configs_in(pair)[:1])
    assert "All models" not in text_of(client, "/")
    assert client.get("/models/fraud/?since=7d").location == "./../../?since=7d"
    assert client.get("/models/price/").status_code == 404
    assert client.get("/api/query?model=fraud").json == client.get("/api/query").json
    assert client.get("/api/query?model=price").status_code == 400


def test_any_name_has_its_own_page(pair):
    configs = [replace(configs_in(pair)[0], name=name) for name in NAMES]
    client = client_of(configs)
    assert "<img" not in client.get("/").text
    assert sorted(by_model(client.get("/metrics").text, "events")) == sorted(NAMES)
    for config in configs:
        page, title = "/" + page_of(config), config.name.replace("\n", "\\n")
        assert f'href="{page_of(config)}"' in client.get("/").text
        assert f"<title>{title}</title>" in text_of(client, page)
        assert 'id="kpis"' in text_of(client, f"{page}parts/overview")
        assert client.get("/api/query", query_string={"model": config.name}).status_code == 200
    assert 'id="segments"' in text_of(client, "/models/a/parts/details")


def test_an_address_that_is_typed_loosely_still_leads_somewhere(pair):
    client = client_of([replace(x, name=f"eu/{x.name}") for x in configs_in(pair)])
    assert client.get("/models/eu%2Ffraud?since=6h").location == "./eu%2Ffraud/?since=6h"
    assert client.get("/models/").location == "./../"
    assert "<title>eu/fraud</title>" in text_of(client, "/models/eu/fraud/")
    assert client.get("/models/scripts/live.js").status_code == 200
    gone = client.get("/models/gone/")
    assert (gone.status_code, 'href="../../"' in gone.text) == (404, True)


def test_the_token_guards_every_route_but_the_probes(pair):
    client = client_of(configs_in(pair), token="secret")
    for path in ("/", "/parts/models", "/models/fraud/", "/models/gone/", "/metrics", "/api/query"):
        assert client.get(path).status_code == 401
    assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_worst_models_come_first(tmp_path):
    good, bad = (stream(6, spans).to_dict("records") for spans in ([], [(3, 6)]))
    models = {
        "healthy": (good, FLOOR),
        "no rules": (good, ""),
        "no data": (good[:5], FLOOR),
        "muted": (bad, FLOOR),
        "pending": (bad, FLOOR + 'for = "5h"\n'),
        "warning": (good, FLOOR),
        "firing": (bad, FLOOR),
        "firing more": (bad, FLOOR + 'by = "country"\n'),
        "stopped": (good, FLOOR),
        "failed": (bad, FLOOR),
    }
    for name, (records, rules) in models.items():
        set_health(member(tmp_path, name, records=records, more=SERVE + rules))
    set_health(tmp_path / "warning.toml", lags={"predictions": Lag(None, "records", True)})
    set_health(tmp_path / "stopped.toml", saved_at=1)
    set_health(tmp_path / "failed.toml", is_open=False, failure="a gap")
    streamkpi("mute", tmp_path / "muted.toml", "--rule", "floor", "--for", "1h")
    page = client_of(configs_in(tmp_path)).get("/").text
    assert states_in(page) == [(name, name.removesuffix(" more")) for name in reversed(models)]
    assert "6 of 10 models need attention" in page
    assert re.search(r"floor, country = \w+</b> and 2 more", page)


def scramble_panes(path):
    with closing(sqlite3.connect(path)) as database, database:
        columns = database.execute("PRAGMA table_info(pane_parts)").fetchall()
        blob = next(name for _, name, kind, *_ in reversed(columns) if kind == "BLOB")
        database.execute(f"UPDATE pane_parts SET {blob} = x'00ff00ff'")


def change_window(path):
    toml = path.with_suffix(".toml")
    toml.write_text('window = "1d"\n' + toml.read_text())


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_text("x" * 999), "not a database"),
        (lambda path: path.write_bytes(path.read_bytes()[:9000]), "is damaged"),
        (scramble_panes, "is damaged"),
        (change_window, "was made with"),
    ],
)
def test_a_store_that_cannot_be_read_fails_its_own_model_alone(folder, spoil, reason):
    spoil(folder / "price.db")
    client = client_of(configs_in(folder))
    assert states_in(client.get("/").text) == [("price", "failed"), ("fraud", "stopped")]
    for path in ("/", "/models/price/", "/models/price/parts/overview"):
        assert reason in text_of(client, path)
    scrape = client.get("/metrics").text
    assert by_model(scrape, "failed") == {"fraud": 0, "price": 1}
    assert by_model(scrape, "running") == {"fraud": 0, "price": 0}
    assert by_model(scrape, "events") == {"fraud": 960}
    assert client.get("/readyz").status_code == 200
    answers = [client.get(f"/api/query?model={name}") for name in ("fraud", "price")]
    assert [each.status_code for each in answers] == [200, 503]
    assert reason in answers[1].json["error"]


def test_an_error_that_nobody_foresaw_is_one_models_fault_and_is_logged_once(
    pair, monkeypatch, caplog
):
    def digest(store, *spans):
        if store.config.name == "price":
            raise IndexError("out of range")
        return digest_of(store, *spans)

    monkeypatch.setattr(overview, "digest_of", digest)
    client = client_of(configs_in(pair))
    assert "cannot be read: IndexError('out of range')" in text_of(client, "/")
    assert states_in(client.get("/").text) == [("price", "failed"), ("fraud", "stopped")]
    assert [each.message for each in caplog.records] == ["The store of 'price' cannot be read."]


def test_with_no_store_to_read_it_is_not_ready_but_still_says_why(folder):
    for store in folder.glob("*.db"):
        store.unlink()
    client = client_of(configs_in(folder))
    assert client.get("/readyz").status_code == 503
    assert by_model(client.get("/metrics").text, "failed") == {"fraud": 1, "price": 1}
    assert "No model is served" in text_of(client_of([]), "/")


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("is_stored", [True, False])
def test_a_failed_monitor_shows_its_error_and_promises_nothing(folder, count, is_stored):
    error = f"a gap in {HOSTILE}"
    set_health(folder / "fraud.toml", **({"is_open": False, "failure": error} if is_stored else {}))
    client = client_of(configs_in(folder)[:count], {} if is_stored else {"fraud": error})
    for path in ["/", "/models/fraud/"][:count]:
        assert error in text_of(client, path)
        assert "<img" not in client.get(path).text
        assert "carries on" not in client.get(path).text
    scrape = client.get("/metrics").text
    assert [by_model(scrape, x)["fraud"] for x in ("running", "failed", "events")] == [0, 1, 960]


def test_each_family_is_declared_once(pair):
    client = client_of(configs_in(pair))
    for accept in ("text/plain", "application/openmetrics-text"):
        scrape = client.get("/metrics", headers={"Accept": accept}).text
        declared = re.findall(r"^# TYPE (\S+)", scrape, re.M)
        assert {"streamkpi_events", "streamkpi_mae", "streamkpi_roc_auc"} < set(declared)
        assert len(declared) == len(set(declared))


def test_figures_are_worked_out_again_only_when_due(folder, monkeypatch):
    read, clock = [], SimpleNamespace(now=1.0)

    def slow_digest(store, *spans):
        read.append(store.config.name)
        clock.now += 1
        return digest_of(store, *spans)

    def read_by_a_request():
        read.clear()
        text_of(client, "/parts/models")
        return read

    monkeypatch.setattr(overview, "digest_of", slow_digest)
    monkeypatch.setattr(overview, "time", SimpleNamespace(monotonic=lambda: clock.now))
    client = client_of(configs_in(folder))
    assert read_by_a_request() == ["fraud", "price"]
    client.application.update(configs_in(folder), {"fraud": "a gap"})
    assert read_by_a_request() == []
    for version, turn in enumerate(["fraud", "price", "fraud"]):  # both are busy, so they alternate
        for toml in folder.glob("*.toml"):
            set_health(toml, changed_at=version)
        assert read_by_a_request() == [turn]
    clock.now += 61
    assert read_by_a_request() == ["price", "fraud"]


@pytest.mark.parametrize(("window", "merged", "points"), [("1h", "1h", 24), ("1m", "1h", 24)])
def test_the_trend_equals_query(tmp_path, window, merged, points):
    toml = member(tmp_path, "fraud", more=f'window = "{window}"\n')
    with closing(Store(monitor_config(toml), writing=False)) as store:
        digest = digest_of(store, "24h", "24h")
    windows = streamkpi_json("query", toml, "--since", "24h", "--window", merged)["windows"]
    assert len(windows) == points
    expected = [each["metrics"]["roc_auc"] for each in windows]
    assert [value for _, value in digest.trend[-points:]] == pytest.approx(expected)


def test_traffic_reaches_the_present_where_only_mature_windows_count(tmp_path):
    toml = tmp_path / "churn.toml"
    toml.write_text('labels = { wait = "10h", default = 0 }')
    with Monitor.from_toml(toml) as monitor:
        labels = [label(hour, hour + 0.6) for hour in (2, 19)]
        monitor.consume([predicted(x, x + 0.5) for x in range(20)], labels=labels)
    with closing(Store(monitor_config(toml), writing=False)) as store:
        digest = digest_of(store, "34h", "24h")
    assert (digest.predictions, digest.figures["metrics"]["count"], len(digest.trend)) == (20, 9, 9)


def test_a_sparkline_breaks_where_its_metric_is_undefined():
    line = sparkline([(0, 1.0), (1, 0.5), (2, None), (4, 0.0)])
    assert line.path == "M0.0 0.0h0L30.0 14.0M120.0 28.0h0"
    assert sparkline([(5, 0.0)]).path == "M120.0 14.0h0"
    assert sparkline([(0, 0.99), (1, 1.01)]).path == "M0.0 15.4h0L120.0 12.6"
    assert sparkline([(0, None)]) is None


def test_a_hundred_models_share_the_threads_and_make_a_small_page(pair):
    configs = [replace(configs_in(pair)[0], name=f"model {n}") for n in range(100)]
    threads, client = set(threading.enumerate()), client_of(configs)
    page = client.get("/").text
    assert len(states_in(page)) == len(by_model(client.get("/metrics").text, "events")) == 100
    assert len(page) < 200_000
    assert set(threading.enumerate()) <= threads


def failed_at(url):
    with suppress(OSError):
        return by_model(get(f"{url}/metrics").text, "failed")


def test_updates_keep_the_port_never_wait_and_outlive_the_process(pair, monkeypatch):
    monkeypatch.setattr(process, "_SECONDS_BEFORE_RESTART", 0.05)
    (fraud, price), earlier = configs_in(pair), set(psutil.Process().children())
    server = ServerProcess([fraud], ServeConfig(port=0))
    try:
        (child,) = set(psutil.Process().children()) - earlier
        assert "<title>fraud</title>" in get(server.url).text
        unserved = replace(fraud, name="private", serve=None)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: server.update([fraud] * (n % 2) + [price], {}), range(50)))
        server.update([fraud, price, unserved], {"price": "no file \udcff", "private": "a gap"})
        wait_until(lambda: failed_at(server.url) == {"fraud": 0, "price": 1})
        assert "no file \\udcff" in get(server.url).text
        assert child.is_running()

        child.send_signal(signal.SIGSTOP)
        for _ in range(3):  # each is more than a pipe holds
            server.update([fraud, price], {"price": "x" * 2**20})
        server.update([fraud, price], {"fraud": "a gap"})
        child.kill()
        wait_until(lambda: failed_at(server.url) == {"fraud": 1, "price": 0})
        server.update([price], {})
        wait_until(lambda: "<title>price</title>" in get(server.url).text)
    finally:
        server.stop()
    server.update([fraud], {})
    assert failed_at(server.url) is None
    wait_until(lambda: "streamkpi-models" not in [x.name for x in threading.enumerate()])


def test_no_secret_is_sent_with_the_models(tmp_path):
    toml = tmp_path / "churn.toml"
    toml.write_text(
        'serve.token = "hush-token"\n'
        'kafka.schema_registry = { url = "http://127.0.0.1", username = "me", password = "hush" }\n'
        '[labels]\nsource = "postgresql://me:hush-sql@127.0.0.1/crm"\n'
        'query = "SELECT 1"\ncursor = "at"\n'
        '[[notify]]\nkind = "slack"\nurl = "http://127.0.0.1/hush-slack"\n'
    )
    line = process._models_line([monitor_config(toml)], {})
    assert json.loads(line)[0][0]["name"] == "churn"
    assert b"hush" not in line
