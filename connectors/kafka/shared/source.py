"""One model's view of a shared topic. It gives the batches that a source of its own would."""

import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamkpi.config.schema import Config
from streamkpi.connectors.kafka.client import ClientError, Offsets
from streamkpi.connectors.kafka.decoding import MessageDecoder
from streamkpi.connectors.kafka.messages import Messages
from streamkpi.connectors.kafka.registry import RegistryUnavailable
from streamkpi.connectors.kafka.shared.decoding import Fetched, decoding_key
from streamkpi.connectors.kafka.shared.hub import Member, TopicHub
from streamkpi.connectors.kafka.source import KafkaSource, options_of
from streamkpi.engine.neighbours import Neighbours
from streamkpi.ingest.source import Batch, ReadRequest

_SECONDS_ASLEEP = 30  # the fetcher reports more often than that
_STATUS = ("source", "positions", "behind", "done", "total", "unit", "is_unavailable", "drained_at")


class SharedTopics:
    """Makes sources, and lets those of one topic with one login share its messages."""

    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        self._hubs, self._lock = dict[str, TopicHub](), threading.Lock()

    def source(self, address: str, config: Config, *, until_end: bool) -> KafkaSource:
        """Start reading it soon: the topic's other models wait a few seconds for it."""
        options = options_of(config)
        source = _MemberSource(address, until_end=until_end, **options)
        options["start"] = "earliest"  # its members have settled where they start
        login = sorted((x, repr(y)) for x, y in source.options.items() if x != source.group_option)
        with self._lock:
            key = repr((source.servers, source.topic, config.kafka.client, login))
            new_fetcher = partial(_Fetcher, address, **options)
            source.hub = self._hubs.setdefault(
                key, TopicHub(source.topic, new_fetcher, self._neighbours)
            )
        source.hub.expect()
        return source

    def wake(self) -> None:
        with self._lock:
            for hub in self._hubs.values():
                hub.wake()


class _Fetcher(KafkaSource):
    """Gives messages as they are. Its members have connected before, so it waits out an outage."""

    def _begin(self, request: ReadRequest) -> Iterator[Batch]:
        try:
            yield from self._reconnect(request)
        except ClientError as error:
            raise self._unreadable(error) from error

    def _decode(
        self, partition: int, messages: Messages, decoder: MessageDecoder
    ) -> Iterator[Batch | None]:
        fetched = Fetched(number=partition, messages=messages)
        yield self._batch([partition], self._passed(partition, messages, fetched))


class _MemberSource(KafkaSource):
    """It looks for gaps with a client of its own, so that one model's gap stops no other."""

    hub: TopicHub
    _goal: Offsets | None = None  # where the topic ended when it first looked

    def open(self, request: ReadRequest) -> Batch:
        with self.hub.connecting():
            first = super().open(request)
            offsets, self._goal = dict(self.offsets), self._goal or dict(self._ends)
            self._disconnect()
        self.offsets, self.has_worked = offsets, True
        return first

    def batches(self, request: ReadRequest) -> Iterator[Batch | None]:
        positions, failed_at = dict(request.positions), None
        decoder = MessageDecoder(request, self._registry, self.topic)
        while True:
            for first in self._begin(replace(request, positions=positions)):
                yield first if first.is_unavailable else None
            positions, joined_at = positions | dict(first.positions), time.monotonic()
            member = Member(request, self._registry, dict(positions), dict(self.offsets))
            with self.hub.joined(member):
                yield first
                error = yield from self._follow(member, decoder, positions)
            if not error:
                return
            # A fetcher's error may be another model's gap. If it repeats at once, it is ours too.
            is_back = failed_at == self.offsets and time.monotonic() < joined_at + _SECONDS_ASLEEP
            if is_back and not first.gaps:
                raise error
            failed_at = dict(self.offsets)

    def _follow(
        self, member: Member, decoder: MessageDecoder, positions: dict[str, Any]
    ) -> Generator[Batch | None, None, Exception | None]:
        key = decoding_key(member.request)
        while self.waits_for_more or not self._has_reached(self._goal or {}):
            if isinstance(item := self.hub.take(member, _SECONDS_ASLEEP), Exception):
                return item
            if isinstance(item, Fetched):
                item = yield from self._own_part(item, member.request, key, decoder)
            if item:
                positions |= item.positions
                known = (
                    int(x.rpartition(":")[2]) for x, at in item.positions.items() if type(at) is int
                )
                self.offsets = self.offsets | {x: positions[self._key(x)] for x in known}
            yield item
        return None

    def _own_part(
        self, fetched: Fetched, request: ReadRequest, key: Any, decoder: MessageDecoder
    ) -> Generator[Batch | None, None, Batch]:
        """Without the messages that this model has read before."""
        status = {name: getattr(fetched, name) for name in _STATUS}
        number, messages = fetched.number, fetched.messages
        is_new = messages.offsets >= self.offsets.get(number, 0)
        if not is_new.any():
            return Batch(**status)
        batch: Batch | None = None
        if is_new.all():
            with suppress(RegistryUnavailable):
                joint = self.hub.decoder(key).decode(fetched, request)
                batch = joint if _has_own_errors(joint, messages, decoder) else None
        if batch is None:
            messages = messages.take(np.flatnonzero(is_new))
            for step in decoder.decode_with_retries(messages, f"{self.topic}[{number}]"):
                if isinstance(step, Batch):
                    batch = step
                else:
                    yield Batch(is_unavailable=True, behind=fetched.behind) if step else None
        assert batch
        rewind = partial(self._rewound, number, messages)
        return replace(batch, **status, partition=fetched.partition, rewind=rewind)


def _has_own_errors(joint: Batch, messages: Messages, own: MessageDecoder) -> bool:
    """A message may be unreadable only in a field that another model wants."""
    if not joint.decode_errors:
        return True
    unread = messages.without_tombstones().take(np.array(sorted(joint.decode_errors)))
    return len(own.decode(unread, "").decode_errors) == len(unread)
