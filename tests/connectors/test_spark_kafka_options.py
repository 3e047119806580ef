"""Kafka's options, as Spark's Java client gets them. tests/integration/spark logs in with some."""

import pytest

from streamkpi import ConfigError
from streamkpi.connectors.spark.kafka_options import java_options
from streamkpi.connectors.spark.monitor import SparkMonitor

KERBEROS = "com.sun.security.auth.module.Krb5LoginModule required"


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"sasl.mechanisms": "SCRAM-SHA-512", "sasl.username": "u", "sasl.password": 'a"\\'},
            {
                "sasl.mechanism": "SCRAM-SHA-512",
                "sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule "
                'required username="u" password="a\\"\\\\";',
            },
        ),
        (
            {"sasl.kerberos.principal": "m@REALM", "sasl.kerberos.keytab": "/m.keytab"},
            {
                "sasl.mechanism": "GSSAPI",
                "sasl.kerberos.service.name": "kafka",
                "sasl.jaas.config": f'{KERBEROS} useKeyTab="true" keyTab="/m.keytab" '
                'principal="m@REALM";',
            },
        ),
        (
            {"sasl_kerberos_name": "m", "sasl_kerberos_service_name": "broker"},
            {
                "sasl.kerberos.service.name": "broker",
                "sasl.jaas.config": f'{KERBEROS} useTicketCache="true" principal="m";',
            },
        ),
        ({"ssl.ca.location": "probe"}, {"ssl.truststore.type": None}),
        ({"ssl.ca.pem": "text"}, {"ssl.truststore.certificates": "text"}),
        ({"ssl_check_hostname": False}, {"ssl.endpoint.identification.algorithm": ""}),
        ({"ssl_check_hostname": True}, {"ssl.endpoint.identification.algorithm": None}),
    ],
)
def test_an_option_is_translated(given, expected):
    java = java_options({"security.protocol": "sasl_ssl"} | given)
    assert {key: java.get(key) for key in expected} == expected
    assert java["security.protocol"] == "SASL_SSL"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sasl_oauth_token_provider", "login:token"),
        ("sasl_mechanism", "OAUTHBEARER"),
        ("sasl_mechanism", "AWS_MSK_IAM"),
        ("sasl_kerberos_domain_name", "example"),
        ("sasl.kerberos.kinit.cmd", "kinit"),
        ("sasl.oauthbearer.config", "principal=m"),
        ("ssl_crlfile", "revoked.pem"),
        ("ssl.cipher.suites", "HIGH"),
        ("ssl.ca.location", "."),
        ("ssl.key.pem", "-----BEGIN RSA PRIVATE KEY-----"),
        ("enable.ssl.certificate.verification", False),
        ("socks5_proxy", "socks5://127.0.0.1:1"),
    ],
)
def test_an_option_without_an_equivalent_is_refused_by_name(name, value):
    with pytest.raises(ConfigError, match=f"^kafka.options.{name}: "):
        java_options({"security_protocol": "SASL_SSL", name: value})


def test_it_is_refused_before_anything_connects(tmp_path):
    keys = {"predictions": {"source": "kafka://127.0.0.1:1/t"}, "state": tmp_path / "s.db"}
    with (
        SparkMonitor("local", kafka={"options": {"ssl_ciphers": "HIGH"}}, **keys) as monitor,
        pytest.raises(ConfigError, match="ssl_ciphers"),
    ):
        monitor.run()


def test_options_that_only_tune_the_drivers_client_are_named(caplog):
    java_options({"fetch_max_bytes": 1, "group_id": "g", "client_rack": "r"})
    assert caplog.messages == [
        "Only the driver's client, and not Spark's, takes kafka.options fetch_max_bytes."
    ]
