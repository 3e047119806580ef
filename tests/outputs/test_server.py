"""The routes, access control, and the server's own process."""

import base64
import gzip
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from urllib.parse import quote, urlsplit

import psutil
import pytest
from werkzeug.test import Client

from streamkpi import ConfigError, Monitor
from streamkpi.config.loading import monitor_config
from streamkpi.config.serve import ServeConfig
from streamkpi.outputs.server.access import validated
from streamkpi.outputs.server.app import App
from streamkpi.outputs.server.lanes import PLACES, Lane
from support.commands import COMMAND, running, streamkpi, streamkpi_json, wait_until
from support.records import predictions
from support.serving import HOSTILE, address_in, filled, get, get_json, scraped, served

ROUTES = ["/", "/parts/overview", "/parts/details", "/api/query", "/metrics", "/scripts/live.js"]
PROBES = ["/healthz", "/readyz"]


@pytest.fixture(scope="module")
def toml(tmp_path_factory):
    return filled(tmp_path_factory.mktemp("model"), "binary")


def app_of(toml, **keys):
    """With no socket, so that keys for other addresses can be tried."""
    return App(monitor_config(toml), validated(ServeConfig(**keys)))


def statuses(app, routes, **headers):
    return {Client(app).get(route, headers=headers).status_code for route in routes}


def refuses(url):
    address = urlsplit(url)
    with socket.socket() as probe:
        return probe.connect_ex((address.hostname, address.port)) != 0


def test_the_api_gives_what_query_prints(toml):
    with served(toml) as url:
        assert url.startswith("http://127.0.0.1:")
        assert get_json(f"{url}/api/query") == streamkpi_json("query", toml)
        assert get_json(f"{url}/api/query?since=all") == get_json(f"{url}/api/query")
        where = f"country={HOSTILE}"
        assert get_json(f"{url}/api/query?since=6h&until=2h&where={quote(where)}") == (
            streamkpi_json("query", toml, "--since", "6h", "--until", "2h", "--where", where)
        )
        assert get(f"{url}/metrics", Host="rebound.example").status == 403
        assert [get(url + route).status for route in PROBES] == [200, 200]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("since=yesterday", "since must be a duration"),
        ("sinse=1h", "did you mean 'since'"),
        ("since=1h&since=2h", "give it once"),
        ("since=1h&until=2h", "must be before until"),
        ("where=contry=DE", "did you mean 'country'"),
        ("where=DE", "FIELD=VALUE"),
    ],
)
def test_a_wrong_parameter_is_named(toml, query, message):
    answer = Client(app_of(toml)).get(f"/api/query?{query}")
    assert answer.status_code == 400
    assert message in answer.json["error"]


@pytest.mark.parametrize("key", ["since", "until", "where"])
def test_a_wrong_address_is_explained_as_text(toml, key):
    answer = Client(app_of(toml)).get("/", query_string={key: f'">{HOSTILE}'})
    assert answer.status_code == 400
    assert re.search(rf'role="status">{key}.*&lt;/script&gt;', answer.text)
    assert "<img" not in answer.text


def test_it_only_reads_and_tells_browsers_to_trust_nothing_else(toml):
    client = Client(app_of(toml))
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        assert client.open("/api/query", method=method).status_code == 405
    assert client.get("/scripts/../../pages.py").status_code == 404
    page = client.get("/", headers={"Accept-Encoding": "gzip"})
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert b"<title>model</title>" in gzip.decompress(page.data)


def test_on_loopback_only_its_own_names_are_answered(toml):
    app = app_of(toml, allowed_hosts=["KPI.example:443"])
    for host in ("localhost:8000", "127.0.0.1", "[::1]:9464", "kpi.example"):
        assert statuses(app, ROUTES + PROBES, Host=host) == {200}
    for host in (
        "evil.example",
        "127.0.0.1.evil.example",
        "evil@localhost",
        "localhost/x",
        "[",
        "",
    ):
        assert statuses(app, ROUTES + PROBES, Host=host) == {403}


def test_another_address_needs_a_token_or_an_opt_out(toml, monkeypatch):
    for host in ("0.0.0.0", "::", "kpi.example"):
        with pytest.raises(ConfigError, match=r"Set serve\.token, or else"):
            validated(ServeConfig(host=host))
    for host in ("https://proxy.example", "::5", "", "*"):
        with pytest.raises(ConfigError, match="give a name such as"):
            validated(ServeConfig(allowed_hosts=[host]))
    monkeypatch.setenv("TOKEN", "")
    with pytest.raises(ConfigError, match="must not be empty"):
        validated(ServeConfig(token="${TOKEN}"))
    assert statuses(app_of(toml, host="0.0.0.0", allow_anonymous=True), ROUTES, Host="pod") == {200}

    monkeypatch.setenv("TOKEN", "s3=cret")
    app = app_of(toml, host="0.0.0.0", token="${TOKEN}")
    basic = "Basic " + base64.b64encode(b"me:s3=cret").decode()
    for login in ("Bearer s3=cret", basic):
        assert statuses(app, ROUTES, Host="pod", Authorization=login) == {200}
    for login in (
        "",
        "Bearer",
        "Bearer s3=cre",
        "Bearer é",
        "Basic !",
        "Basic é",
        "Digest a=b",
        "s3=cret",
    ):
        assert statuses(app, ROUTES, Host="pod", Authorization=login) == {401}
    assert statuses(app, PROBES, Host="pod") == {200}


def test_query_needs_no_token_and_serve_does(tmp_path):
    toml = filled(tmp_path, "binary")
    toml.write_text(toml.read_text() + 'serve.token = "${UNSET_TOKEN}"')
    assert streamkpi_json("query", toml)["metrics"]["count"]
    assert "UNSET_TOKEN is not set" in streamkpi("serve", toml, status=2).stderr


def test_a_port_in_use_is_named_and_frees_the_store(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigError, match=f"cannot listen on http://127.0.0.1:{port}: Address"):
            Monitor(state=tmp_path / "m.db", serve={"port": port})
    with Monitor(state=tmp_path / "m.db") as monitor:
        assert monitor.url is None


def test_a_store_that_cannot_be_read_is_not_ready(tmp_path):
    toml = tmp_path / "model.toml"
    toml.write_text('window = "1d"')
    client = Client(app_of(toml))
    for prepare, cause in (
        (lambda: None, "does not exist"),
        (lambda: filled(tmp_path, "binary"), "was made with"),
        (lambda: (tmp_path / "model.db").write_text("x" * 999), "not a database"),
    ):
        prepare()
        assert [client.get(route).status_code for route in (*PROBES, "/metrics")] == [200, 503, 503]
        assert str(tmp_path) not in client.get("/readyz").text
        assert cause in client.get("/api/query").json["error"]
        assert cause in client.get("/").text


def test_details_that_have_not_changed_are_not_worked_out_again():
    with Monitor(serve={"port": 0}) as monitor:
        monitor.consume(predictions(50))
        url = f"{monitor.url}/parts/details"
        tag = get(url).headers["ETag"]
        assert get(url, If_None_Match=tag).status == 304
        monitor.consume(predictions(1))
        assert get(url, If_None_Match=tag).status == 200


def test_a_full_lane_turns_requests_away_and_holds_up_no_other(toml, monkeypatch):
    app, outcomes, released, turn = app_of(toml), [], threading.Event(), Lane.turn

    def ask():
        outcomes.append(Client(app).get("/api/query").status_code)

    @contextmanager
    def stalled_turn(lane):
        with turn(lane):
            if threading.current_thread() in askers:
                released.wait(60)
            yield

    monkeypatch.setattr(Lane, "turn", stalled_turn)
    askers = [threading.Thread(target=ask) for _ in range(PLACES + 3)]
    for each in askers:
        each.start()
    wait_until(lambda: outcomes == [503] * 3)
    assert statuses(app, ["/", "/metrics", *PROBES]) == {200}
    assert outcomes == [503] * 3
    released.set()
    for each in askers:
        each.join()
    assert outcomes[3:] == [200] * PLACES


def test_slow_clients_hold_up_neither_the_server_nor_the_monitor():
    with Monitor(serve={"port": 0}) as monitor, ExitStack() as sockets:
        address = urlsplit(monitor.url)
        whole = b"GET /scripts/plotly.js HTTP/1.1\r\nHost: localhost\r\n\r\n"
        for request in [whole[:20]] * 100 + [whole] * 40:  # and none reads its answer
            client = socket.create_connection((address.hostname, address.port))
            sockets.enter_context(client).sendall(request)
        monitor.consume(predictions(1000))
        assert scraped(monitor.url)["events",] == 1000


def test_the_monitor_outlives_a_server_that_hangs_or_dies():
    earlier = set(psutil.Process().children())
    with Monitor(serve={"port": 0}) as monitor:
        (server,) = set(psutil.Process().children()) - earlier
        server.send_signal(signal.SIGSTOP)
        monitor.consume(predictions(500))
        assert monitor.query().to_dict()["metrics"]["count"] == 500
        server.kill()
        wait_until(lambda: not server.is_running())
        wait_until(lambda: not refuses(monitor.url))
        assert scraped(monitor.url)["events",] == 500
    assert refuses(monitor.url)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_server_ends_with_run(tmp_path, ending):
    toml = filled(tmp_path, "binary", more="serve.port = 0")
    with running(toml) as process:
        url = address_in(toml.with_suffix(".log"))
        wait_until(lambda: scraped(url).get(("lag_bytes", "predictions")) == 0)
        assert "caught up" in get(url).text
        process.send_signal(ending)
        wait_until(lambda: refuses(url))
    assert "Traceback" not in toml.with_suffix(".log").read_text()


def test_the_server_ends_with_a_killed_monitor_whose_fork_lives_on():
    script = (
        "import os, sys, streamkpi; monitor = streamkpi.Monitor(serve={'port': 0})\n"
        "if os.fork(): print(monitor.url, flush=True)\n"
        "sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([COMMAND[0], "-c", script], text=True, **pipes) as process:
        url = process.stdout.readline().strip()
        assert not refuses(url)
        process.kill()
        wait_until(lambda: refuses(url))


def test_the_demo_serves_its_dashboard_until_it_is_stopped(tmp_path):
    log, command = tmp_path / "log", [*COMMAND, "demo", "--serve", "--port", "0"]
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with (
        log.open("wb") as file,
        subprocess.Popen(command, stdout=file, cwd=tmp_path, env=environment) as demo,
    ):
        try:
            url = address_in(log)

            def metrics(name):
                return get_json(f"{url}/api/query?model={name}")["metrics"]

            names = "shuttle", "phishing", "image-regions", "polls"
            wait_until(lambda: all(metrics(name)["count"] > 100 for name in names))
            assert metrics("phishing")["accuracy"] > 0.8
            assert metrics("image-regions")["accuracy"] > 0.6
            assert metrics("polls")["r2"] > 0.5
            assert all(f'href="models/{name}/' in get(url).text for name in names)
            assert f" {url}/models/shuttle/?kpi=f1\n" in log.read_text()
            assert "<title>shuttle</title>" in get(f"{url}/models/shuttle/?kpi=f1").text
        finally:
            demo.terminate()
    assert demo.returncode == 0
    assert refuses(url)
