"""OAUTHBEARER, against a broker that takes unsigned tokens."""

import sys

import pytest

from streamkpi import ConfigError, Monitor
from streamkpi.connectors.kafka import KafkaSource
from streamkpi.connectors.kafka.tokens import TokenProvider
from support.files import written
from support.records import predictions
from support.topics import produce

PROVIDERS = """
import base64, json, time

def plain():
    claims = {"sub": "monitor", "iat": int(time.time()) - 1, "exp": int(time.time()) + 900}
    parts = (json.dumps(each).encode() for each in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(x).decode().rstrip("=") + "." for x in parts)

def as_aws_signs():
    return plain(), (time.time() + 900) * 1000

def as_librdkafka_asks(config):
    return plain(), time.time() + 900

class AsKafkaPythonAsks:
    def token(self):
        return plain()
"""
OPTIONS = {
    "kafka-python": 'security_protocol = "SASL_SSL"\nsasl_mechanism = "OAUTHBEARER"\n'
    'ssl_cafile = "{}"\nsasl_oauth_token_provider = "login:{}"',
    "confluent-kafka": 'security.protocol = "SASL_SSL"\nsasl.mechanism = "OAUTHBEARER"\n'
    'ssl.ca.location = "{}"\noauth_cb = "login:{}"',
}


@pytest.mark.parametrize("name", ["as_aws_signs", "as_librdkafka_asks", "AsKafkaPythonAsks"])
def test_a_provider_beside_the_toml_logs_in(broker, topic, client, tmp_path, name):
    produce(broker, topic, predictions(20))
    written(tmp_path, PROVIDERS, "login.py")
    toml = (
        f'predictions.source = "kafka://{broker.secure_address}/{topic}"\n'
        f'[kafka]\nclient = "{client}"\n[kafka.options]\n'
    ) + OPTIONS[client].format(broker.certificate, name)
    with Monitor.from_toml(written(tmp_path, toml, "m.toml")) as monitor:
        monitor.run(until_end=True)
    assert monitor.query().to_dict()["metrics"]["count"] == 20


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("json", "expected module:attribute"),
        ("absent:f", "cannot load"),
        ("math:pi", "no function"),
    ],
)
def test_a_wrong_provider_is_refused_at_once(name, message):
    with pytest.raises(ConfigError, match=f"sasl_oauth_token_provider: .*{message}"):
        KafkaSource("kafka://127.0.0.1:1/t", options={"sasl_oauth_token_provider": name})


def test_a_providers_own_error_is_shown_once(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    written(tmp_path, "def token(): raise RuntimeError('no credentials')", "own_signer.py")
    provider = TokenProvider("k", f"{written(tmp_path, 'from own_signer import *', 'a.py')}:token")
    for _ in range(2):
        with pytest.raises(RuntimeError):
            provider.token()
    assert caplog.text.count("failed: RuntimeError('no credentials')") == 1
