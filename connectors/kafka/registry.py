"""Fetches schemas from a Confluent Schema Registry, or any that has its REST interface."""

import json
import ssl
from collections.abc import Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote
from urllib.request import Request, urlopen

import msgspec

from streamkpi.config.loading import expand
from streamkpi.config.schema import SchemaRegistry
from streamkpi.config.validation import make_config
from streamkpi.connectors.http import address_of
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.source import LARGEST_RECORD

_KEY = "kafka.schema_registry"
_SECONDS_TO_ANSWER = 3
_PASSING = (408, 429)
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # the registry's own codes: subject, version, schema


class RegistryAway(Exception):
    """It may answer later."""


class UnknownSchema(Exception):
    pass


class Reference(msgspec.Struct):
    subject: str
    version: int


class Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None  # None is Avro
    references: list[Reference] | None = None


class Registry:
    def __init__(self, settings: str | Mapping[str, Any], *, is_expanded: bool = False) -> None:
        keys = {"url": settings} if isinstance(settings, str) else dict(settings)
        keys = keys if is_expanded else expand(keys, _KEY)
        table = make_config({"kafka": {"schema_registry": keys}}).kafka.schema_registry
        assert isinstance(table, SchemaRegistry)
        self._addresses = [
            address_of(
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
        """By its id, or its GUID."""
        return self._fetch(f"schemas/{'ids' if isinstance(identity, int) else 'guids'}/{identity}")

    def referred_to(self, schema: Schema) -> list[Schema]:
        """All that the schema depends on, each after those that it needs."""
        found: dict[str, Schema] = {}
        seen: set[str] = set()

        def follow(references: list[Reference] | None) -> None:
            for each in references or []:
                path = f"subjects/{quote(each.subject, safe='')}/versions/{each.version}"
                if path not in seen:
                    seen.add(path)
                    follow((referred := self._fetch(f"{path}?deleted=true")).references)
                    found[path] = referred

        follow(schema.references)
        return list(found.values())

    def _fetch(self, path: str) -> Schema:
        url, login = self._addresses[0]
        request = Request(f"{url}/{path}", headers={"Accept": "application/json, */*"})
        if login:
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            with urlopen(request, timeout=_SECONDS_TO_ANSWER, context=self._tls) as answer:
                body = answer.read(LARGEST_RECORD)
                if answer.length:
                    raise HTTPException("the answer is cut short")
            return msgspec.json.decode(body, type=Schema)
        except HTTPError as error:
            with error:
                raise self._refusal(error) from None
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                advice = f"name its authority in {_KEY}.cafile"
                raise SourceError(
                    f"cannot trust {self.name}: {cause.verify_message}: {advice}"
                ) from None
            raise self._away(str(cause)) from None
        except msgspec.DecodeError:
            raise SourceError(f"{self.name} answers with no schema: check {_KEY}") from None

    def _refusal(self, error: HTTPError) -> Exception:
        status = f"HTTP status {error.code}"
        if error.code >= 500 or error.code in _PASSING:
            return self._away(status)
        if error.code in (401, 403):
            return SourceError(f"{self.name} refuses with {status}: check the login under {_KEY}")
        if error.code == 404 and _error_code(error) in _NO_SUCH_SCHEMA:
            return UnknownSchema()
        return SourceError(f"{self.name} answers with {status}: check {_KEY}")

    def _away(self, cause: str) -> RegistryAway:
        away = RegistryAway(f"{self.name} does not answer ({cause})")
        self._addresses.append(self._addresses.pop(0))
        return away


def _error_code(error: HTTPError) -> object:
    try:
        return json.loads(error.read(2**16))["error_code"]
    except (OSError, HTTPException, ValueError, LookupError, TypeError):
        return None
