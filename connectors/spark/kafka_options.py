"""Translates either Python client's options for Spark's Kafka client, which is Java."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from streamkpi.config.schema import KAFKA_TOKEN_PROVIDERS
from streamkpi.errors import ConfigError, shown

_SECURITY = "org.apache.kafka.common.security"
# kafka-python's names, and a second one of librdkafka's, where dots alone do not give the first.
_ALIASES = {
    "sasl.mechanisms": "sasl.mechanism",
    "sasl_plain_username": "sasl.username",
    "sasl_plain_password": "sasl.password",
    "sasl_kerberos_name": "sasl.kerberos.principal",
    "ssl_cafile": "ssl.ca.location",
    "ssl_certfile": "ssl.certificate.location",
    "ssl_keyfile": "ssl.key.location",
    "ssl_password": "ssl.key.password",
}
_SAME_IN_JAVA = ("isolation.level", "client.rack", "ssl.key.password")
_OF_LOGINS = re.compile(r"sasl|ssl|security|oauth|proxy|https|plugin")
_OLDER_KEY = re.compile(r"BEGIN (RSA|EC|DSA) PRIVATE KEY")

log = logging.getLogger("streamkpi")


class _GivenOptions:
    """By librdkafka's names. Each is taken once it is translated, so that none is lost."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._options = options
        given = (key for key, value in options.items() if value not in (None, ""))
        self.left = {_ALIASES.get(key, key.replace("_", ".")): key for key in given}
        self._names = dict(self.left)

    def take(self, name: str, default: str = "") -> str:
        return str(self._options[self.left.pop(name)]) if name in self.left else default

    def refusal(self, name: str, cause: str) -> ConfigError:
        given = self._names.get(name) or self._names.get(name.replace("location", "pem"), name)
        return ConfigError(f"kafka.options.{given}: {cause}")


def java_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Refuses an option for logins or TLS that has no equivalent, and warns of any other."""
    for key in options.keys() & KAFKA_TOKEN_PROVIDERS:
        raise ConfigError(f"kafka.options.{key}: Spark's client is Java, and cannot call it")
    given = _GivenOptions(options)
    java = {"isolation.level": "read_committed", "allow.auto.create.topics": "false"}
    java |= {name: given.take(name) for name in _SAME_IN_JAVA if name in given.left}
    java["security.protocol"] = protocol = given.take("security.protocol", "PLAINTEXT").upper()
    java |= _tls(given) | (_login(given) if protocol.startswith("SASL") else {})
    given.take("group.id")  # the driver commits under it
    for name in filter(_OF_LOGINS.search, given.left):
        raise given.refusal(name, "Spark's client has no use for it here: leave it out")
    if given.left:
        names = ", ".join(sorted(given.left.values()))
        log.warning("Only the driver's client, and not Spark's, takes kafka.options %s.", names)
    return java


def _login(given: _GivenOptions) -> dict[str, str]:
    java = {"sasl.mechanism": (mechanism := given.take("sasl.mechanism", "GSSAPI").upper())}
    if mechanism == "PLAIN" or mechanism.startswith("SCRAM"):
        kind = mechanism.partition("-")[0].title()
        settings = {name: given.take(f"sasl.{name}") for name in ("username", "password")}
        return java | _jaas(f"{_SECURITY}.{kind.lower()}.{kind}LoginModule", settings)
    if mechanism == "GSSAPI":
        return java | _kerberos(given)
    if mechanism == "OAUTHBEARER":
        return java | _oidc(given)
    raise given.refusal("sasl.mechanism", f"Spark's client cannot log in by {shown(mechanism)}")


def _kerberos(given: _GivenOptions) -> dict[str, str]:
    """Without a principal or a keytab, the JVMs' own JAAS file says who logs in."""
    java = {}
    if service := given.take("sasl.kerberos.service.name"):
        java["sasl.kerberos.service.name"] = service
    principal, keytab = (given.take(f"sasl.kerberos.{name}") for name in ("principal", "keytab"))
    if not (principal or keytab):
        return java
    source = {"useKeyTab": "true", "keyTab": keytab} if keytab else {"useTicketCache": "true"}
    settings = source | {"principal": principal or "kafkaclient"}
    module = "com.sun.security.auth.module.Krb5LoginModule"
    return {"sasl.kerberos.service.name": "kafka"} | java | _jaas(module, settings)


def _oidc(given: _GivenOptions) -> dict[str, str]:
    def take(name: str) -> str:
        return given.take(f"sasl.oauthbearer.{name}")

    if take("method").lower() != "oidc":
        needs = 'on Spark, OAUTHBEARER needs confluent-kafka\'s sasl.oauthbearer.method = "oidc"'
        raise given.refusal("sasl.mechanism", needs)
    settings = {"clientId": take("client.id"), "clientSecret": take("client.secret")}
    settings |= {"scope": scope} if (scope := take("scope")) else {}
    for extension in filter(None, take("extensions").split(",")):
        name, _, value = extension.strip().partition("=")
        if not name.isalpha():
            raise given.refusal("sasl.oauthbearer.extensions", f"{shown(name)} is not a name")
        settings[f"extension_{name}"] = value
    package = f"{_SECURITY}.oauthbearer"
    return _jaas(f"{package}.OAuthBearerLoginModule", settings) | {
        "sasl.login.callback.handler.class": f"{package}.OAuthBearerLoginCallbackHandler",
        "sasl.oauthbearer.token.endpoint.url": take("token.endpoint.url"),
    }


def _tls(given: _GivenOptions) -> dict[str, str]:
    """The content of PEM files is sent, so the executors need none of them."""
    java: dict[str, str] = {}
    ca, certificate, key = (_pem(given, name) for name in ("ca", "certificate", "key"))
    if ca:
        java |= {"ssl.truststore.type": "PEM", "ssl.truststore.certificates": ca}
    if certificate or key:
        if _OLDER_KEY.search(key or certificate):
            name = "ssl.key.location" if key else "ssl.certificate.location"
            raise given.refusal(name, "Java reads only PKCS#8 keys: run `openssl pkcs8 -topk8`")
        java |= {"ssl.keystore.type": "PEM", "ssl.keystore.certificate.chain": certificate}
        java["ssl.keystore.key"] = key or certificate
    elif location := given.take("ssl.keystore.location"):
        java |= {"ssl.keystore.type": "PKCS12", "ssl.keystore.location": location}
        java["ssl.keystore.password"] = given.take("ssl.keystore.password")
    checks = given.take("ssl.check.hostname"), given.take("ssl.endpoint.identification.algorithm")
    if {check.lower() for check in checks} & {"false", "none"}:
        java["ssl.endpoint.identification.algorithm"] = ""
    if given.take(name := "enable.ssl.certificate.verification").lower() == "false":
        raise given.refusal(name, "Spark's client always verifies it: name its ssl.ca.location")
    return java


def _pem(given: _GivenOptions, what: str) -> str:
    location = given.take(name := f"ssl.{what}.location")
    # To probe is to trust what the system does, which is Java's default.
    if (text := given.take(f"ssl.{what}.pem")) or location in ("", "probe"):
        return text
    try:
        return Path(location).read_text(errors="replace")
    except OSError as error:
        cause = f"Spark's client needs one PEM file, and {location} gives: {error.strerror}"
        raise given.refusal(name, cause) from None


def _jaas(module: str, settings: Mapping[str, str]) -> dict[str, str]:
    pairs = " ".join(f"{name}={_quoted(value)}" for name, value in settings.items())
    return {"sasl.jaas.config": f"{module} required {pairs};"}


def _quoted(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"{}"'.format(escaped.replace("\n", "\\n").replace("\r", "\\r"))
