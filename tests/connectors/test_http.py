"""How the notifiers and the schema registry use HTTP, against servers on loopback."""

import logging
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from streamkpi import SourceError
from streamkpi.config.validation import make_config
from streamkpi.connectors.kafka.registry import Registry, RegistryUnavailable
from streamkpi.connectors.notify import notifier, targets
from support.servers import LocalServer

SCHEMA = b'{"schema": "int"}'
LOGIN = "Basic bWU6cEBzcw=="  # me:p@ss


class Handler(BaseHTTPRequestHandler):
    """Records each request, and sends the server's `reply` as it is."""

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((f"{self.command} {self.path}", self.headers))
        self.wfile.write(self.server.reply)
        self.server.may_close.wait(30)

    do_GET = do_POST = do_CONNECT = answer

    def log_message(self, *_):
        pass


def reply(status=200, *headers, body=SCHEMA):
    return "\r\n".join([f"HTTP/1.0 {status} X", *headers, "", ""]).encode() + body


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def serve():
    def start(answer, *, pem=None, hangs=False, checks_clients=False):
        server = LocalServer(Handler)
        server.reply, server.seen, server.may_close = answer, [], threading.Event()
        if not hangs:
            server.may_close.set()
        if pem:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
            if checks_clients:
                tls.verify_mode = ssl.CERT_REQUIRED
                tls.load_verify_locations(pem)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        stack.enter_context(server)
        stack.callback(server.may_close.set)
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def pem(tmp_path):
    """A self-signed certificate for 127.0.0.1, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), True)
        .sign(key, hashes.SHA256())
    )
    text, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    private = key.private_bytes(text, pkcs8, serialization.NoEncryption())
    (path := tmp_path / "server.pem").write_bytes(certificate.public_bytes(text) + private)
    return str(path)


def with_login(url):
    return url.replace("//", "//me:p%40ss@")


def notify(url, **keys):
    config = make_config({"notify": [{"kind": "webhook", "url": f"{url}/SECRET", **keys}]})
    targets.notifiers_for(config)[0].send({"key": "k"})


def test_a_webhooks_path_stays_out_of_debug_logs_and_other_requests_are_logged(serve, caplog):
    caplog.set_level(logging.DEBUG)
    server = serve(reply(200, "a malformed header"))
    notify(server.url)
    urllib3.request("GET", f"{server.url}/public")
    assert "SECRET" not in caplog.text
    assert "/public" in caplog.text


@pytest.mark.parametrize(
    ("answer", "cause", "pause"),
    [
        (reply(429, "retry-after: 7"), "HTTP status 429", 7),
        (reply(503, "Retry-After: soon"), "HTTP status 503", 0),
        (reply(307, "Location: /elsewhere"), "HTTP status 307", 0),
        (reply(410, body=b"channel_is_archived"), "HTTP status 410, channel_is_archived", 0),
        (reply(404, body=b"Cannot POST /SECRET"), "HTTP status 404", 0),
        (b"", "Remote end closed connection without response", 0),
        (b"not HTTP", "not HTTP", 0),
    ],
)
def test_a_failed_delivery_is_one_request_and_gives_its_cause(serve, answer, cause, pause):
    server = serve(answer)
    with pytest.raises(notifier.DeliveryError) as caught:
        notify(server.url)
    assert (str(caught.value), caught.value.pause, len(server.seen)) == (cause, pause, 1)


def test_a_closed_port_is_named_without_the_path():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(notifier.DeliveryError, match=r"^\[Errno \d+\] Connection refused$"):
            notify(f"http://127.0.0.1:{closed.getsockname()[1]}")


def test_a_delivery_waits_a_limited_time_for_the_status_and_none_for_the_body(serve, monkeypatch):
    monkeypatch.setattr(notifier, "TIMEOUT", 1)
    notify(serve(reply(200, "Content-Length: 999"), hangs=True).url)
    with pytest.raises(notifier.DeliveryError, match=r"^timed out$"):
        notify(serve(b"", hangs=True).url)


def test_a_users_header_replaces_ours_in_any_case(serve):
    server = serve(reply())
    notify(with_login(server.url), headers={"authorization": "Bearer t", "USER-AGENT": "me"})
    ((_, headers),) = server.seen
    assert headers.get_all("Authorization") + headers.get_all("User-Agent") == ["Bearer t", "me"]


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_the_proxy_variables_apply(serve, monkeypatch, scheme):
    server, proxy = serve(reply()), serve(reply())
    monkeypatch.setenv("HTTP_PROXY", with_login(proxy.url).replace("http://", scheme))
    notify(server.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    notify(server.url)
    ((line, headers),), ((_, direct_headers),) = proxy.seen, server.seen
    assert (line, headers["Proxy-Authorization"]) == (f"POST {server.url}/SECRET", LOGIN)
    assert "Proxy-Authorization" not in direct_headers


def test_https_asks_its_proxy_for_a_tunnel(serve, monkeypatch, pem):
    server, proxy = serve(reply(), pem=pem), serve(reply(407))
    monkeypatch.setenv("HTTPS_PROXY", with_login(proxy.url))
    with pytest.raises(notifier.DeliveryError, match=r"^Tunnel connection failed: 407 X$"):
        notify(server.url)
    ((line, headers),) = proxy.seen
    assert line == f"CONNECT 127.0.0.1:{server.server_port}"
    assert headers["Proxy-Authorization"] == LOGIN


def test_a_certificate_is_trusted_only_through_its_authority(serve, pem, monkeypatch):
    server = serve(reply(), pem=pem)
    with pytest.raises(SourceError, match=r"cannot trust .*self.signed.*schema_registry\.cafile"):
        Registry(server.url).schema(1, "t")
    with pytest.raises(SourceError, match=r"cannot trust .*mismatch"):
        Registry({"url": server.url.replace("127.0.0.1", "localhost"), "cafile": pem}).schema(
            1, "t"
        )
    with pytest.raises(notifier.DeliveryError, match="CERTIFICATE_VERIFY_FAILED"):
        notify(server.url)
    assert Registry({"url": server.url, "cafile": pem}).schema(1, "t").schema == "int"
    monkeypatch.setenv("SSL_CERT_FILE", pem)
    notify(server.url)
    assert [line for line, _ in server.seen] == ["GET /schemas/ids/1?subject=t", "POST /SECRET"]


def test_the_registry_takes_a_client_certificate(serve, pem):
    keys = {"url": serve(reply(), pem=pem, checks_clients=True).url, "cafile": pem}
    # The refusal may come as an alert, or as a connection that is simply reset.
    with pytest.raises((SourceError, RegistryUnavailable)):
        Registry(keys).schema(1, "t")
    assert Registry(keys | {"certfile": pem}).schema(1, "t").schema == "int"


def test_the_registry_follows_a_redirect_and_keeps_its_login_from_the_other_host(serve):
    second = serve(reply())
    first = serve(reply(307, f"Location: {second.url}/moved"))
    assert Registry(with_login(first.url)).schema(1, "t").schema == "int"
    assert [each.seen[0][1]["Authorization"] for each in (first, second)] == [LOGIN, None]
    with pytest.raises(SourceError, match="answers with HTTP status 302"):
        Registry(serve(reply(302, "Location: /again")).url).schema(1, "t")


@pytest.mark.parametrize(
    "answer", [reply(200, "Content-Length: 999"), reply(503, "Retry-After: 99"), b""]
)
def test_the_registry_fails_over_to_its_next_address(serve, answer):
    broken = serve(answer)
    registry = Registry(f"{broken.url}, {serve(reply()).url}")
    with pytest.raises(RegistryUnavailable, match=f"{broken.url} does not answer"):
        registry.schema(1, "t")
    assert (registry.schema(1, "t").schema, len(broken.seen)) == ("int", 1)


def test_the_client_is_not_imported_before_the_first_request():
    script = (
        "import sys, streamkpi.cli.main, streamkpi.api.monitor, streamkpi.connectors.kafka;"
        "print('urllib3' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
