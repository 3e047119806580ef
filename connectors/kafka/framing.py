"""Payloads that name their schema: in five bytes at the start, or in a header."""

from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from streamkpi.connectors.formats.json_records import is_whole_record
from streamkpi.connectors.kafka.registry import Registry, UnknownSchema
from streamkpi.errors import MissingExtra, SourceError
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE

_PLAUSIBLE_IDS = range(1, 2**24)  # other bytes after a zero are more likely a stray message


class Frame(NamedTuple):
    schema: int | str  # an id or a GUID
    payload: bytes


class Unsupported(ValueError):
    """The message may be valid, but this configuration cannot decode it."""


class Refused(Unsupported):
    """The registry does not give out the schema, or the extra that reads it is missing."""


def frame_of(data: bytes, header: bytes | None) -> Frame | None:
    """`header` is the value of the header that may name the data's schema."""
    if header and header[0] == 1 and len(header) >= 17:
        return Frame(str(UUID(bytes=header[1:17])), data)
    if header and header[0] == 0 and len(header) >= 5:
        return Frame(int.from_bytes(header[1:5]), data)
    if len(data) >= 5 and data[0] == 0:
        return Frame(int.from_bytes(data[1:5], signed=True), data[5:])
    return None


class Schemas:
    """Caches a reader for each schema. Fetching a new one may raise RegistryUnavailable."""

    def __init__(self, registry: Registry | None) -> None:
        self._registry = registry
        self._readers: dict[int | str, Callable[[bytes], Any] | str] = {}
        self._unknown: set[int | str] = set()
        self._refused: dict[int | str, str] = {}

    def forget_unknown(self) -> None:
        """A registry's replica may receive a schema only after its first messages arrive."""
        self._unknown.clear()
        self._refused.clear()

    def open(self, frame: Frame) -> Any:
        """A record, or the bytes of its JSON. Raises ValueError if there is neither."""
        identity, payload = frame
        if len(payload) > LARGEST_RECORD:
            raise ValueError(TOO_LARGE)
        if identity not in self._readers:
            if not self._registry and is_whole_record(payload):
                return payload
            if identity in self._refused:
                raise Refused(self._refused[identity])
            try:
                self._readers[identity] = self._reader_for(identity)
            except (SourceError, MissingExtra) as error:
                self._refused[identity] = str(error)
                raise Refused(error) from None
        if isinstance(reader := self._readers[identity], str):
            raise Unsupported(reader)
        return reader(payload)

    def _reader_for(self, identity: int | str) -> Callable[[bytes], Any] | str:
        """A function that decodes the schema's payloads, or the reason why there is none."""
        is_plausible = isinstance(identity, str) or identity in _PLAUSIBLE_IDS
        error_type = Unsupported if is_plausible else ValueError
        if not (registry := self._registry):
            raise error_type(
                f"not JSON, and it seems to name schema {identity} of a registry: for Avro, set "
                "kafka.schema_registry"
            )
        try:
            if identity in self._unknown or (isinstance(identity, int) and identity <= 0):
                raise UnknownSchema
            schema = registry.schema(identity)
            if schema.schema_type == "JSON":
                return bytes
            if schema.schema_type not in (None, "AVRO"):
                kind = schema.schema_type.title()
                return f"schema {identity} is {kind}, and only Avro and JSON can be read"
            referred_to = [each.schema for each in registry.referred_to(schema)]
        except UnknownSchema:
            self._unknown.add(identity)
            raise error_type(f"{registry.name} has no schema {identity}") from None
        from streamkpi.connectors.formats.avro import AvroReader  # it is an extra

        try:
            return AvroReader(schema.schema, referred_to)
        except ValueError as error:
            return f"schema {identity}: {error}"
