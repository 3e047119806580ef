"""Payloads that name their schema: in five bytes at the start, or in a header."""

import base64
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from uuid import UUID

from streamkpi.connectors.formats.json_records import is_whole_record
from streamkpi.connectors.kafka.registry import Registry, UnknownSchema
from streamkpi.errors import MissingExtra, SourceError, shown
from streamkpi.ingest.json_text import DEEPEST
from streamkpi.ingest.projection import Projection
from streamkpi.ingest.source import LARGEST_RECORD, TOO_LARGE

_PLAUSIBLE_IDS = range(1, 2**24)  # other bytes after a zero are more likely a stray message
_VARINT = re.compile(rb"[\x80-\xff]{0,4}[\0-\x7f]")


class Frame(NamedTuple):
    schema: int | str  # an id or a GUID
    payload: bytes


class Unsupported(ValueError):
    """The message may be valid, but this configuration cannot decode it."""


class Refused(Unsupported):
    """The registry does not give out the schema, or the extra that reads it is missing."""


def frame_of(data: bytes, header: bytes | None) -> Frame | None:
    """`header` is the value of the header that may name the data's schema, and a message in it."""
    if header and header[0] == 1 and len(header) >= 17:
        return Frame(str(UUID(bytes=header[1:17])), header[17:] + data)
    if header and header[0] == 0 and len(header) >= 5:
        return Frame(int.from_bytes(header[1:5]), header[5:] + data)
    if len(data) >= 5 and data[0] == 0:
        return Frame(int.from_bytes(data[1:5], signed=True), data[5:])
    return None


def foreign_frame(data: bytes, *, has_apicurio_header: bool) -> Unsupported | None:
    """The error for a message that another registry's serializer has written."""
    if len(data) >= 18 and data[:2] in (b"\3\0", b"\3\5"):
        return Unsupported(
            "the message has the frame of AWS Glue's schema registry, which is not supported: "
            "write it with Confluent's serializer, or as plain JSON"
        )
    has_long_id = len(data) >= 9 and not any(data[:5]) and any(data[5:9])
    if has_long_id or (has_apicurio_header and not is_whole_record(data)):
        return Unsupported(
            "the message has the frame of Apicurio's registry, which is not supported: have its "
            "serializer write Confluent's frame, with an id of 4 bytes and no headers"
        )
    return None


def message_indexes(payload: bytes) -> tuple[list[int], bytes]:
    """Splits off the zigzag varints by which Confluent's frame names a Protobuf message."""
    numbers, at = list[int](), 0
    while not numbers or len(numbers) <= numbers[0]:
        if not (varint := _VARINT.match(payload, at)) or len(numbers) > DEEPEST:
            raise ValueError("not Protobuf in Confluent's frame: its message indexes are broken")
        zigzag = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint[0]))
        numbers, at = [*numbers, (zigzag >> 1) ^ -(zigzag & 1)], varint.end()
    return numbers[1:] or [0], payload[at:]


class Schemas:
    """Caches a reader for each schema. Fetching a new one may raise RegistryUnavailable."""

    def __init__(
        self, registry: Registry | None, subject: str, projection: Projection | None = None
    ) -> None:
        """Without a projection, as for keys, all of a record is wanted."""
        self._registry, self._subject, self._projection = registry, subject, projection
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
                f"not JSON, and it seems to name schema {identity} of a registry: set "
                "kafka.schema_registry"
            )
        try:
            if identity in self._unknown or (isinstance(identity, int) and identity <= 0):
                raise UnknownSchema
            schema = registry.schema(identity, self._subject)
            if schema.schema_type == "JSON":
                return bytes
            if schema.schema_type not in (None, "AVRO", "PROTOBUF"):
                return f"schema {identity} is of the unknown type {shown(schema.schema_type)}"
            referred_to = registry.referred_to(schema)
        except UnknownSchema:
            self._unknown.add(identity)
            raise error_type(f"{registry.name} has no schema {identity}") from None
        make = self._protobuf if schema.schema_type == "PROTOBUF" else self._avro
        try:
            return make(schema.schema, {name: each.schema for name, each in referred_to})
        except MissingExtra:
            raise
        except ValueError as error:
            return f"schema {identity}: {error}"

    def _avro(self, schema: str, referred_to: dict[str, str]) -> Callable[[bytes], Any]:
        from streamkpi.connectors.formats.avro import AvroReader  # it is an extra

        wanted = self._projection.steps if self._projection else set()
        return AvroReader(schema, list(referred_to.values()), wanted)

    def _protobuf(self, schema: str, referred_to: dict[str, str]) -> Callable[[bytes], Any]:
        from streamkpi.connectors.formats.protobuf import ProtobufSchema  # it is an extra

        try:
            texts = [*referred_to.items(), ("the schema itself", schema)]
            files = [(name, base64.b64decode(text, validate=True)) for name, text in texts]
        except ValueError:
            raise ValueError(
                "the registry gives Protobuf as text, and not in the format `serialized`: name a "
                "descriptor file in the source's `descriptor`"
            ) from None
        parsed = ProtobufSchema.parse(files, wanted_keys(self._projection))

        def read(payload: bytes) -> Any:
            indexes, rest = message_indexes(payload)
            return parsed.at_indexes(indexes)(rest)

        return read


def wanted_keys(projection: Projection | None) -> set[str] | None:
    """Of a record's top level. None stands for all."""
    return None if not projection or projection.needs_all_keys else set(projection.keys)
