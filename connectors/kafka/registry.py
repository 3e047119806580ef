"""Fetches schemas from a Confluent Schema Registry, or any that has its REST interface."""

import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import msgspec

from streamkpi.config.loading import expand
from streamkpi.config.schema import SchemaRegistry
from streamkpi.config.validation import make_config
from streamkpi.connectors.http import parse_address, request
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.source import LARGEST_RECORD

_KEY = "kafka.schema_registry"
_TIMEOUT = 3  # seconds
_MAX_REDIRECTS = 10
_SERIALIZED = {"format": "serialized"}  # a descriptor in base64, and not a .proto file
_CERTIFICATE_ALERT = re.compile("ALERT_(CERTIFICATE|BAD_CERTIFICATE|UNKNOWN_CA)")
_RETRIABLE_STATUSES = (408, 429)
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # the registry's own codes: subject, version, schema


class RegistryUnavailable(Exception):
    """A later request may succeed."""


class UnknownSchema(Exception):
    pass


class SchemaReference(msgspec.Struct):
    subject: str
    version: int
    name: str = ""  # as a .proto file imports it


class Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None  # None is Avro
    references: list[SchemaReference] | None = None


class _ErrorBody(msgspec.Struct):
    error_code: int


class Registry:
    def __init__(self, settings: str | Mapping[str, Any], *, is_expanded: bool = False) -> None:
        keys = {"url": settings} if isinstance(settings, str) else dict(settings)
        keys = keys if is_expanded else expand(keys, _KEY)
        table = make_config({"kafka": {"schema_registry": keys}}).kafka.schema_registry
        assert isinstance(table, SchemaRegistry)
        self._addresses = [
            parse_address(
                _KEY, url.strip().partition("?")[0].rstrip("/"), table.username, table.password
            )
            for url in table.url.split(",")
        ]
        if table.token and (not re.fullmatch("[!-~]+", table.token) or self._addresses[0].headers):
            raise ConfigError(f"{_KEY}.token: give one word of ASCII, and no other login with it")
        self._bearer = {"Authorization": f"Bearer {table.token}"} if table.token else {}
        self._tls = _tls_context(table)

    @property
    def name(self) -> str:
        return f"the schema registry at {self._addresses[0].url}"

    def schema(self, identity: int | str, subject: str) -> Schema:
        """By its id or its GUID. The subject finds one in another context."""
        path = f"schemas/{'ids' if isinstance(identity, int) else 'guids'}/{identity}"
        query = {"subject": subject} if isinstance(identity, int) else {}
        try:
            schema = self._fetch(path, query)
        except UnknownSchema:  # the producer may name its subjects after its records
            schema = self._fetch(path, query := {})
        # Some versions refuse this parameter for any other type.
        return (
            self._fetch(path, query | _SERIALIZED) if schema.schema_type == "PROTOBUF" else schema
        )

    def referred_to(self, schema: Schema) -> list[tuple[str, Schema]]:
        """The named schemas that this one references at any depth, dependencies first."""
        found: list[tuple[str, Schema]] = []
        seen: set[str] = set()
        query = {"deleted": "true"} | (_SERIALIZED if schema.schema_type == "PROTOBUF" else {})

        def follow(references: list[SchemaReference] | None) -> None:
            for each in references or []:
                path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                if path not in seen:
                    seen.add(path)
                    follow((referred := self._fetch(path, query)).references)
                    found.append((each.name or path, referred))

        follow(schema.references)
        return found

    def _fetch(self, path: str, query: Mapping[str, str]) -> Schema:
        url, login_headers = self._addresses[0]
        try:
            status, _, body = request(
                f"{url}/{path}?{urlencode(query)}".removesuffix("?"),
                {"Accept": "application/json, */*"} | login_headers | self._bearer,
                tls=self._tls,
                timeout=_TIMEOUT,
                max_redirects=_MAX_REDIRECTS,
                max_bytes=LARGEST_RECORD,
            )
        except ssl.SSLCertVerificationError as error:
            advice = f"{error.verify_message}: name its authority in {_KEY}.cafile"
            raise SourceError(f"cannot trust {self.name}: {advice}") from None
        except OSError as error:
            if isinstance(error, ssl.SSLError) and _CERTIFICATE_ALERT.search(str(error)):
                raise SourceError(
                    f"{self.name} wants another client certificate: see {_KEY}.certfile"
                ) from None
            raise self._fail_over(str(error)) from None
        if not 200 <= status < 300:
            raise self._error_for(status, body)
        try:
            return msgspec.json.decode(body, type=Schema)
        except msgspec.DecodeError:
            raise SourceError(f"{self.name} answers with no schema: check {_KEY}") from None

    def _error_for(self, status: int, body: bytes) -> Exception:
        cause = f"HTTP status {status}"
        if status >= 500 or status in _RETRIABLE_STATUSES:
            return self._fail_over(cause)
        if status in (401, 403):
            return SourceError(f"{self.name} refuses with {cause}: check the login under {_KEY}")
        with suppress(msgspec.DecodeError):
            code = msgspec.json.decode(body, type=_ErrorBody).error_code
            if status == 404 and code in _NO_SUCH_SCHEMA:
                return UnknownSchema()
        return SourceError(f"{self.name} answers with {cause}: check {_KEY}")

    def _fail_over(self, cause: str) -> RegistryUnavailable:
        """Moves on to the next address, and returns the error to raise."""
        error = RegistryUnavailable(f"{self.name} does not answer ({cause})")
        self._addresses.append(self._addresses.pop(0))
        return error


def _tls_context(table: SchemaRegistry) -> ssl.SSLContext:
    try:
        tls = ssl.create_default_context(cafile=table.cafile)
    except OSError as error:
        raise ConfigError(f"{_KEY}.cafile: cannot read {table.cafile}: {error}") from None
    if table.keyfile and not table.certfile:
        raise ConfigError(f"{_KEY}.keyfile: set certfile too")
    try:
        if table.certfile:  # with None for a password, OpenSSL would ask the terminal
            tls.load_cert_chain(table.certfile, table.keyfile, table.key_password or "")
    except OSError as error:
        raise ConfigError(
            f"{_KEY}.certfile: cannot read {table.certfile} with its key: {error}. "
            "Check keyfile and key_password"
        ) from None
    return tls
