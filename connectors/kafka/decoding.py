"""Decodes Kafka's messages: their values, keys and headers."""

import json
import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamkpi.connectors.formats.json_records import JsonDecoder, is_whole_record
from streamkpi.connectors.kafka.envelopes import header_columns, key_column
from streamkpi.connectors.kafka.framing import (
    Refused,
    Schemas,
    Unsupported,
    foreign_frame,
    frame_of,
    message_indexes,
    wanted_keys,
)
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.registry import Registry, RegistryUnavailable
from streamkpi.errors import SourceError
from streamkpi.ingest.decoding import column_at
from streamkpi.ingest.fields import rows_matching
from streamkpi.ingest.source import HEADERS, KEY, Batch, ReadRequest, is_on_envelope, pause
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.times import LATEST, NO_TIME

_MAX_BACKOFF = 5
_APICURIO_HEADERS = "apicurio.value.globalId", "apicurio.value.contentId"

log = logging.getLogger("streamkpi")


class MessageDecoder:
    def __init__(self, request: ReadRequest, registry: Registry | None, topic: str) -> None:
        self._request, self._json = request, JsonDecoder(request.projection, request.encoding)
        self._schemas = Schemas(registry, f"{topic}-value", request.projection)
        self._key_schemas = Schemas(registry, f"{topic}-key")
        self._protobuf: Callable[[list[int] | None, bytes], Any] | None = None
        if (table := request.config.table_of(request.side)).descriptor:
            from streamkpi.connectors.formats.protobuf import reader_in_file  # it is an extra

            wanted = wanted_keys(request.projection)
            self._protobuf = reader_in_file(table.descriptor, table.message, wanted, request.side)
        self._envelope_where = {
            field: value
            for field, value in request.projection.where.items()
            if is_on_envelope(field)
        }

    def decode_with_retries(
        self, messages: Messages, partition: str
    ) -> Iterator[Batch | RegistryUnavailable | None]:
        """Retries while the registry is unavailable, and yields the batch last.

        Before that, it yields the error of each failed attempt, and None during each backoff.
        """
        for attempt in count():
            try:
                batch = self.decode(messages, partition)
                break
            except RegistryUnavailable as error:
                if not attempt:
                    log.warning("Pausing, since %s. Nothing is rejected.", error)
                yield error
                yield from pause(min(0.25 * 2 ** min(attempt, 10), _MAX_BACKOFF))
        if attempt:
            log.warning("The schema registry answers again.")
        yield batch

    def decode(self, messages: Messages, partition: str) -> Batch:
        """Safe to retry if the registry is unavailable."""
        messages = messages.without_tombstones()
        self._schemas.forget_unknown()
        self._key_schemas.forget_unknown()
        projection, refused = self._request.projection, dict[int, Refused]()
        envelopes = header_columns(messages, projection)
        if KEY in projection.keys or projection.sample_filter:
            envelopes[KEY], refused = key_column(messages, self._key_schemas)
        values = messages.values
        if self._envelope_where and not (wanted := self._wanted(envelopes, len(values))).all():
            # Other models' messages may be in any format, so they are never decoded.
            values = pc.if_else(wanted, values, None)
        headers = messages.header("__value_schema_id")
        unsupported: list[int] = []
        by_apicurio = [x for x in map(messages.header, _APICURIO_HEADERS) if x is not None]
        has_frames = headers is not None or by_apicurio or _may_be_framed(values)
        if refused or has_frames or self._protobuf:
            headers = [None] * len(values) if headers is None else headers.to_pylist()
            marked = np.any([np.zeros(len(values)), *(x.is_valid() for x in by_apicurio)], axis=0)
            values = list(map(self._unframed, values.to_pylist(), headers, marked.tolist()))
            for row, error in refused.items():
                values[row] = error
            unsupported = [row for row, x in enumerate(values) if isinstance(x, Unsupported)]
        batch, millis = self._json.decode(values), messages.timestamps
        columns = {name: x for name, x in batch.columns.items() if name != HEADERS}
        return replace(
            batch,
            columns=columns | envelopes,
            fixable=dict.fromkeys(unsupported, SourceError),
            place=lambda row: f"{partition} offset {messages.offsets[row]}",
            raw=lambda row: _as_shown(values[row], messages.values[row].as_py()),
            arrival=np.where((millis >= 0) & (millis < LATEST // 1000), millis * 1000, NO_TIME),
        )

    def _wanted(self, envelopes: dict[str, Any], size: int) -> Mask:
        batch, where = Batch(size=size, columns=envelopes), self._envelope_where
        found = {field: column_at(field, batch) for field in where}
        columns = {field: batch.column(field) if x is None else x for field, x in found.items()}
        return rows_matching(Batch(size=size, columns=columns), where)

    def _unframed(self, value: bytes | None, header: bytes | None, by_apicurio: bool) -> Any:
        if value is None:
            return b"{}"
        frame = frame_of(value, header)
        if not header and (error := foreign_frame(value, has_apicurio_header=by_apicurio)):
            return error
        try:
            if self._protobuf and not _is_json(frame.payload if frame else value):
                indexes, payload = message_indexes(frame.payload) if frame else (None, value)
                return self._protobuf(indexes, payload)
            return self._schemas.open(frame) if frame else value
        except ValueError as error:
            return error


def _is_json(payload: bytes) -> bool:
    """Protobuf never starts with a bracket, but it may with a space and a bracket."""
    start = payload.lstrip()[:1]
    return start in (b"{", b"[") and (payload.startswith(start) or is_whole_record(payload))


def _may_be_framed(values: Any) -> bool:
    """Whether any starts with 0 or 3, the first bytes of the registries' frames."""
    return bool(pc.any(pc.less(values, pa.scalar(b"\4", values.type))).as_py())


def _as_shown(value: Any, message: bytes) -> bytes:
    if isinstance(value, bytes | ValueError | pa.Scalar):
        return value if isinstance(value, bytes) else message
    return json.dumps(value, default=str).encode()
