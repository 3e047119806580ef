"""Groups a topic's readers by where they are, and fetches once for each group.

Those that are near one another share a fetcher, which starts where the last of them is. One that is
far behind, or cannot keep up, gets a fetcher of its own, and rejoins at the end of the topic.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from streamkpi.connectors.kafka.client import Offsets
from streamkpi.connectors.kafka.positions import key_of, mark_key_of
from streamkpi.connectors.kafka.registry import Registry
from streamkpi.connectors.kafka.shared.decoding import JointDecoder, decoding_key
from streamkpi.connectors.kafka.source import KafkaSource
from streamkpi.engine.neighbours import Neighbours
from streamkpi.ingest.source import Batch, ReadRequest

NEAR = 600_000  # messages: more than lie between two checkpoints, so a crash splits no group
AT_THE_END = 20_000  # a fetcher with fewer left has caught up
SECONDS_HOLDING_BACK = 3.0  # after which a slow member is left to itself

_MOST_QUEUED = 4
_SECONDS_TO_GATHER = 5  # that a first fetcher waits for members that are still starting
_SECONDS_BETWEEN_MERGES = 10
_MOST_CONNECTING = 4


@dataclass(eq=False)
class Member:
    request: ReadRequest
    registry: Registry | None
    positions: dict[str, Any]  # after what is in its queue
    offsets: Offsets  # likewise
    queue: deque[Batch | Exception] = field(default_factory=deque)
    has_news: threading.Event = field(default_factory=threading.Event)
    group: "_Group | None" = None
    is_slow: bool = False
    held_back: float = 0  # the seconds for which it has kept others waiting


@dataclass(eq=False)
class _Group:
    members: list[Member]
    offsets: Offsets  # after what it has handed out
    left: int | None = None  # messages to the end of the topic
    told: object = None  # the last status that its members were given
    told_at: float = 0


class TopicHub:
    def __init__(
        self, topic: str, new_fetcher: Callable[[], KafkaSource], neighbours: Neighbours
    ) -> None:
        self._neighbours = neighbours
        self._topic, self._new_fetcher = topic, new_fetcher
        self._changed = threading.Condition()
        self._members, self._groups = list[Member](), list[_Group]()
        self._decoders: dict[Hashable, JointDecoder] = {}
        self._expected, self._gathering_ends, self._merged_at = 0, 0.0, 0.0
        self._connecting = threading.Semaphore(_MOST_CONNECTING)

    def expect(self) -> None:
        """One more member is about to connect."""
        with self._changed:
            self._expected += 1
            self._gathering_ends = time.monotonic() + _SECONDS_TO_GATHER

    @contextmanager
    def connecting(self) -> Iterator[None]:
        """While a member checks its offsets. Each needs a client, so only a few do so at once."""
        try:
            with self._connecting:
                yield
        except BaseException:
            self._arrived()
            raise

    @contextmanager
    def joined(self, member: Member) -> Iterator[None]:
        with self._changed:
            self._members.append(member)
            self._decoders.pop(decoding_key(member.request), None)
            self._arrived()
        try:
            yield
        finally:
            with self._changed:
                self._members.remove(member)
                self._detach(member)

    def decoder(self, key: Hashable) -> JointDecoder:
        with self._changed:
            if key not in self._decoders:
                own = [each for each in self._members if decoding_key(each.request) == key]
                requests = [each.request for each in own]
                self._decoders[key] = JointDecoder(requests, own[0].registry, self._topic)
            return self._decoders[key]

    def take(self, member: Member, seconds: float) -> Batch | Exception | None:
        """The member's next batch, or the fetcher's error, which may concern another member."""
        member.has_news.wait(seconds if member.group or member.queue else 0.1)
        with self._changed:
            if not member.queue:
                member.held_back = 0
                member.has_news.clear()
                if not member.group:
                    self._assign()
                return None
            if len(member.queue) >= _MOST_QUEUED:
                self._changed.notify_all()
            item = member.queue.popleft()
            if not member.queue:
                member.held_back = 0
                member.has_news.clear()
            return item

    def wake(self) -> None:
        """So that members see at once that they are to stop."""
        with self._changed:
            for member in self._members:
                member.has_news.set()

    def _arrived(self) -> None:
        with self._changed:
            self._expected = max(self._expected - 1, 0)
            self._gathering_ends = time.monotonic() + _SECONDS_TO_GATHER
            self._assign()

    def _assign(self) -> None:
        """Gives a group to each member that has none."""
        waiting = [each for each in self._members if not (each.group or each.queue)]
        for member in (each for each in waiting if not each.is_slow):
            for group in self._groups:
                is_ahead = all(member.offsets.get(x, -1) >= at for x, at in group.offsets.items())
                if is_ahead and _lead(member.offsets, group.offsets) <= NEAR:
                    group.members.append(member)
                    member.group = group
                    break
        if self._expected and time.monotonic() < self._gathering_ends:
            return
        while waiting := [each for each in waiting if not each.group]:
            last = min(waiting, key=lambda each: sum(each.offsets.values()))
            near = (x for x in waiting if not x.is_slow and _lead(x.offsets, last.offsets) <= NEAR)
            self._start([last] if last.is_slow else list(near))

    def _start(self, members: list[Member]) -> None:
        offsets, positions = Offsets(), dict(members[0].positions)
        for partition in set().union(*(each.offsets for each in members)):
            last = min(members, key=lambda each: each.offsets.get(partition, -1))
            offsets[partition] = last.offsets.get(partition, 0)
            for key in (key_of(self._topic, partition), mark_key_of(self._topic, partition)):
                positions[key] = last.positions.get(key)
        self._groups.append(group := _Group(members, offsets))
        for member in members:
            member.group, member.is_slow = group, False
        request = replace(members[0].request, positions=positions, accept_gap=False)
        name = f"streamkpi fetch {self._topic}"
        threading.Thread(target=self._fetch, args=[group, request], name=name, daemon=True).start()

    def _detach(self, member: Member) -> None:
        if group := member.group:
            group.members.remove(member)
            member.group = None
            if not group.members:
                self._groups.remove(group)
            self._changed.notify_all()

    def _fetch(self, group: _Group, request: ReadRequest) -> None:
        try:
            with closing(self._new_fetcher()) as fetcher:
                for batch in fetcher.batches(request):
                    with self._changed:
                        if batch and self._is_news(group, batch):
                            self._wait_for_room(group)
                            self._hand_out(group, batch, fetcher.offsets)
                            self._merge(group)
                        if not group.members:
                            return
        except Exception as error:
            with self._changed:
                for member in list(group.members):
                    member.queue.append(error)
                    member.has_news.set()
                    self._detach(member)

    def _is_news(self, group: _Group, batch: Batch) -> bool:
        """Drops an idle topic's repeated status batches, each of which would wake every member."""
        status = (
            batch.behind,
            batch.total,
            batch.is_unavailable,
            len(group.members),
            bool(batch.drained_at),
        )
        is_due = time.monotonic() >= group.told_at + self._neighbours.idle_seconds
        if is_news := bool(batch.positions or is_due or status != group.told):
            group.told, group.told_at = status, time.monotonic()
        return is_news

    def _wait_for_room(self, group: _Group) -> None:
        while full := [each for each in group.members if len(each.queue) >= _MOST_QUEUED]:
            start, is_wanted = time.monotonic(), not all(each.queue for each in group.members)
            self._changed.wait(0.1)
            for member in full if is_wanted else ():
                member.held_back += time.monotonic() - start
                if member.held_back > SECONDS_HOLDING_BACK and member.group is group:
                    member.is_slow = True
                    self._detach(member)

    def _hand_out(self, group: _Group, batch: Batch, offsets: Offsets) -> None:
        group.offsets = group.offsets | offsets
        if batch.total is not None and not batch.is_unavailable:
            group.left = batch.total - batch.done
        for member in group.members:
            own = dict(batch.positions)
            for partition, offset in offsets.items():
                if offset > member.offsets.get(partition, -1):
                    member.offsets[partition] = offset
                else:  # it has been further
                    own.pop(key_of(self._topic, partition), None)
                    own.pop(mark_key_of(self._topic, partition), None)
            member.positions |= own
            is_same = len(own) == len(batch.positions)
            member.queue.append(batch if is_same else replace(batch, positions=own))
            member.has_news.set()

    def _merge(self, group: _Group) -> None:
        """Groups that have caught up start again as one, from where the last of them is."""
        ended = [x for x in self._groups if x.left is not None and x.left <= AT_THE_END]
        is_due = time.monotonic() > self._merged_at + _SECONDS_BETWEEN_MERGES
        if is_due and group in ended and len(ended) > 1:
            self._merged_at = time.monotonic()
            members = [member for each in ended for member in each.members]
            for member in members:
                self._detach(member)
            self._start(members)


def _lead(offsets: Offsets, over: Offsets) -> int:
    return sum(max(at - over.get(partition, 0), 0) for partition, at in offsets.items())
