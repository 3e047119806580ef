"""OpenID Connect and a key store, against a broker that checks both."""

import base64
import json
import time
from http.server import BaseHTTPRequestHandler

import pytest
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256

import broker as brokers
from broker import PASSWORD, USER
from streamkpi import SourceError
from support.records import predictions
from support.servers import LocalServer
from support.spark import Twins
from support.topics import produce

KEY = rsa.generate_private_key(65537, 2048)
STRICT = """\
listener.name.sasl_ssl.ssl.client.auth=required
ssl.truststore.type=PEM
ssl.truststore.location={home}/certificate.pem
listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=\
org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallbackHandler
sasl.oauthbearer.jwks.endpoint.url=file:{home}/jwks.json
"""


def in_base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class TokenEndpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        claims = {"sub": USER, "iat": int(time.time()) - 1, "exp": int(time.time()) + 900}
        parts = {"alg": "RS256", "kid": "k"}, claims
        content = ".".join(in_base64(json.dumps(each).encode()) for each in parts)
        signature = in_base64(KEY.sign(content.encode(), padding.PKCS1v15(), SHA256()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        is_refused = self.server.refuses_java and "Java" in (self.headers["User-Agent"] or "")
        self.send_response(200 if login == f"{USER}:{PASSWORD}" and not is_refused else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": f"{content}.{signature}"}).encode())


@pytest.fixture
def strict_broker(needs_java, tmp_path, monkeypatch):
    modulus = in_base64(KEY.public_key().public_numbers().n.to_bytes(256))
    key = {"kty": "RSA", "kid": "k", "n": modulus, "e": "AQAB"}
    (jwks := tmp_path / "jwks.json").write_text(json.dumps({"keys": [key]}))
    with monkeypatch.context() as patched:
        patched.setattr(brokers, "PROPERTIES", brokers.PROPERTIES + STRICT)
        allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=file:{jwks}"
        patched.setenv("JAVA_TOOL_OPTIONS", allowed)
        (broker := brokers.Broker(tmp_path)).start()
    yield broker
    broker.stop()


def test_spark_logs_in_as_the_drivers_client_does_or_says_why_not(spark, strict_broker, tmp_path):
    produce(strict_broker, topic := strict_broker.new_topic("t", 2), predictions(50))
    with LocalServer(TokenEndpoint) as endpoint:
        options = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.client.id": USER,
            "sasl.oauthbearer.client.secret": PASSWORD,
            "sasl.oauthbearer.token.endpoint.url": endpoint.url,
            "ssl.ca.location": str(strict_broker.certificate),
            "ssl.keystore.location": str(strict_broker.home / "keys.p12"),
            "ssl.keystore.password": PASSWORD,
        }
        source = {"source": f"kafka://{strict_broker.secure_address}/{topic}"}
        kafka = {"client": "confluent-kafka", "options": options}
        twins, endpoint.refuses_java = Twins(tmp_path, predictions=source, kafka=kafka), True
        with pytest.raises(SourceError, match=r"Spark's client cannot log in to .*401"):
            twins.run_on_spark()
        endpoint.refuses_java = False
        assert twins.run_on_spark()["metrics"]["count"] == 50
