"""Fetches schemas from a Confluent Schema Registry, or any that has its REST interface."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote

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
_RETRIABLE_STATUSES = (408, 429)
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # the registry's own codes: subject, version, schema


class RegistryUnavailable(Exception):
    """A later request may succeed."""


class UnknownSchema(Exception):
    pass


class SchemaReference(msgspec.Struct):
    subject: str
    version: int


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
        try:
            self._tls = ssl.create_default_context(cafile=table.cafile)
        except OSError as error:
            raise ConfigError(f"{_KEY}.cafile: cannot read {table.cafile}: {error}") from None

    @property
    def name(self) -> str:
        return f"the schema registry at {self._addresses[0].url}"

    def schema(self, identity: int | str) -> Schema:
        """Fetches a schema by its id or its GUID."""
        return self._fetch(f"schemas/{'ids' if isinstance(identity, int) else 'guids'}/{identity}")

    def referred_to(self, schema: Schema) -> list[Schema]:
        """The schemas that this one references at any depth, dependencies first."""
        found: dict[str, Schema] = {}
        seen: set[str] = set()

        def follow(references: list[SchemaReference] | None) -> None:
            for each in references or []:
                path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                if path not in seen:
                    seen.add(path)
                    follow((referred := self._fetch(f"{path}?deleted=true")).references)
                    found[path] = referred

        follow(schema.references)
        return list(found.values())

    def _fetch(self, path: str) -> Schema:
        url, login_headers = self._addresses[0]
        try:
            status, _, body = request(
                f"{url}/{path}",
                {"Accept": "application/json, */*"} | login_headers,
                tls=self._tls,
                timeout=_TIMEOUT,
                max_redirects=_MAX_REDIRECTS,
                max_bytes=LARGEST_RECORD,
            )
        except ssl.SSLCertVerificationError as error:
            advice = f"{error.verify_message}: name its authority in {_KEY}.cafile"
            raise SourceError(f"cannot trust {self.name}: {advice}") from None
        except OSError as error:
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
