"""Decodes Kafka's messages: their values, keys and headers."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import msgspec
import numpy as np

from streamkpi.connectors.formats.json_records import JsonDecoder
from streamkpi.connectors.kafka.framing import Headers, Refused, Schemas, Unsupported, frame_of
from streamkpi.connectors.kafka.registry import Registry, RegistryUnavailable
from streamkpi.errors import SourceError
from streamkpi.ingest.decoding import column_at
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.json_text import parse_json
from streamkpi.ingest.paths import routes_of
from streamkpi.ingest.source import HEADERS, KEY, Batch, ReadRequest
from streamkpi.times import LATEST, NO_TIME

_MAX_BACKOFF = 5

log = logging.getLogger("streamkpi")


class Message(msgspec.Struct, gc=False):
    """kafka-python's records have the same attributes, so they are used without conversion."""

    offset: int
    key: bytes | None
    value: bytes
    timestamp: int
    headers: Headers
    leader_epoch: int = -1


class MessageDecoder:
    def __init__(self, request: ReadRequest, registry: Registry | None) -> None:
        self._request, self._json = request, JsonDecoder(request)
        self._schemas = Schemas(registry)
        self._envelope_where = {
            field: value
            for field, value in request.projection.where.items()
            if _is_on_envelope(field)
        }

    def decode_with_retries(
        self, messages: Sequence[Message], partition: str
    ) -> Iterator[Batch | RegistryUnavailable | None]:
        """Retries while the registry is unavailable, and yields the batch last.

        Before that, it yields the error of each failed attempt, and None during each backoff.
        """
        messages = without_tombstones(messages)

        def place(row: int) -> str:
            return f"{partition} offset {messages[row].offset}"

        for attempt in count():
            try:
                batch = self._decode(messages, place)
                break
            except RegistryUnavailable as error:
                if not attempt:
                    log.warning("Pausing, since %s. Nothing is rejected.", error)
                yield error
                yield from _pause(min(0.25 * 2 ** min(attempt, 10), _MAX_BACKOFF))
        if attempt:
            log.warning("The schema registry answers again.")
        yield batch

    def _decode(self, messages: Sequence[Message], place: Callable[[int], str]) -> Batch:
        """Safe to retry if the registry is unavailable."""
        self._schemas.forget_unknown()
        unsupported: dict[int, Unsupported] = {}
        envelopes = self._envelopes(messages, unsupported)
        values: list[Any] = [message.value for message in messages]
        wanted = [True] * len(values)
        if self._envelope_where:
            # Other models' messages may be in any format, so they are never decoded.
            wanted = self._wanted(envelopes, len(values))
            values = [x if keep else b"{}" for x, keep in zip(values, wanted, strict=True)]
        if min(values, default=b"{") < b"\1" or any(message.headers for message in messages):
            for row, message in enumerate(messages):
                if wanted[row]:
                    values[row] = self._unframed(message)
                    if isinstance(values[row], Unsupported):
                        unsupported[row] = values[row]
        for row, error in unsupported.items():
            values[row] = error
        batch = self._json.decode(values)
        millis = np.array([message.timestamp for message in messages], np.int64)
        return replace(
            batch,
            columns={**batch.columns, **envelopes},
            fixable=dict.fromkeys(unsupported, SourceError),
            place=place,
            raw=lambda row: _as_shown(values[row], messages[row].value),
            arrival=np.where((millis >= 0) & (millis < LATEST // 1000), millis * 1000, NO_TIME),
        )

    def _envelopes(
        self, messages: Sequence[Message], unsupported: dict[int, Unsupported]
    ) -> dict[str, list[Any]]:
        projection, columns = self._request.projection, dict[str, list[Any]]()
        if KEY in projection.keys or projection.sample_filter:
            columns[KEY] = keys = [self._key(message) for message in messages]
            for row in [row for row, key in enumerate(keys) if type(key) is Refused]:
                unsupported[row], keys[row] = keys[row], None
        if HEADERS in projection.keys or projection.sample_filter:
            columns[HEADERS] = [
                {name: _as_text(value) for name, value in message.headers} for message in messages
            ]
        return columns

    def _key(self, message: Message) -> Any:
        key = message.key
        if key and (frame := frame_of(key, message.headers, "__key_schema_id")):
            try:
                unframed = self._schemas.open(frame)
                return parse_json(unframed) if isinstance(unframed, bytes) else unframed
            except ValueError as error:  # a number's bytes start with zeros too
                if isinstance(error, Refused):
                    return error
        text = _as_text(key)
        if text and text.startswith('"'):
            with suppress(ValueError):
                return json.loads(text)
        return text

    def _wanted(self, envelopes: dict[str, list[Any]], size: int) -> list[bool]:
        batch, where = Batch(size=size, columns=envelopes), self._envelope_where
        found = {field: column_at(field, batch) or batch.column(field) for field in where}
        return list(rows_matching(Batch(size=size, columns=found), where).tolist())

    def _unframed(self, message: Message) -> Any:
        if not (frame := frame_of(message.value, message.headers, "__value_schema_id")):
            return message.value
        try:
            return self._schemas.open(frame)
        except ValueError as error:
            return error


def without_tombstones(messages: Sequence[Message]) -> list[Message]:
    """A tombstone deletes a key. It is not a record."""
    return [message for message in messages if message.value is not None]


def _pause(seconds: float) -> Iterator[None]:
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(0.05)
        yield None


def _is_on_envelope(field: str) -> bool:
    return {root for root, _ in routes_of(field) or [(field, ())]} <= {KEY, HEADERS}


def _as_text(data: bytes | None) -> str | None:
    """Hexadecimal for bytes that are no text, so that no two become the same."""
    if data is None:
        return None
    with suppress(UnicodeDecodeError):
        if (text := data.decode()).isprintable() or text.startswith("{"):
            return text
    return f"0x{data.hex()}"


def _as_shown(value: Any, message: bytes) -> bytes:
    if isinstance(value, bytes | ValueError):
        return value if isinstance(value, bytes) else message
    return json.dumps(value, default=str).encode()
