"""Decodes a topic's messages once for all the models whose fields can be read together."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.registry import Registry
from streamkpi.ingest.source import Batch, ReadRequest, SharedWork, is_on_envelope


@dataclass(frozen=True, kw_only=True)
class Fetched(Batch):
    """A partition's messages, not yet decoded, with the positions after them."""

    number: int
    messages: Messages
    decoded: dict["JointDecoder", Batch] = field(default_factory=dict)


def decoding_key(request: ReadRequest) -> Hashable:
    """Requests with equal keys can share a decoder."""
    own, config = request.projection, request.config
    table = config.table_of(request.side)
    # What a pattern or a list of rows gives depends on the other fields.
    fields = (own.fields, own.patterns, own.spread) if own.needs_all_keys or own.has_batches else ()
    settings = request.encoding, table.descriptor, table.message, config.kafka.schema_registry
    return repr((settings, _envelope_filter(request), own.compounds, fields))


def _envelope_filter(request: ReadRequest) -> dict[str, object]:
    """Messages that fail it are never decoded, since they may be in any format."""
    return {name: x for name, x in request.projection.where.items() if is_on_envelope(name)}


class JointDecoder:
    def __init__(
        self, requests: Sequence[ReadRequest], registry: Registry | None, topic: str
    ) -> None:
        request, own = requests[0], [each.projection for each in requests]
        if len(requests) > 1:
            needed = {name for each in own for name in each.fields if name not in each.incidental}
            fields = list(dict.fromkeys(chain.from_iterable(each.fields for each in own)))
            joint = replace(
                own[0],
                fields=fields,
                incidental=set(fields) - needed,
                where=_envelope_filter(request),
            )
            request = replace(request, own_projection=joint)
        self._decoder, self._topic = MessageDecoder(request, registry, topic), topic
        self._lock = threading.Lock()

    def decode(self, fetched: Fetched, request: ReadRequest) -> Batch:
        """With only that request's columns. Raises if the registry is unavailable."""
        with self._lock:
            if (batch := fetched.decoded.get(self)) is None:
                batch = self._decoder.decode(fetched.messages, f"{self._topic}[{fetched.number}]")
                batch = fetched.decoded[self] = replace(batch, shared=SharedWork())
        if (own := request.projection).needs_all_keys:
            return batch
        return replace(batch, columns={x: batch.columns[x] for x in own.keys if x in batch.columns})
