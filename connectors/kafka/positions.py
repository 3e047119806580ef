"""Where to resume a topic's partitions, and what Kafka has lost since they were saved.

A partition has two keys. One holds its offset. The other holds a `Mark`, with that offset: Spark
moves the offset alone, and a store that has never had a mark is read without one.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from streamkpi.connectors.kafka.client import REQUEST_SECONDS, Client, Mark, Offsets
from streamkpi.ingest.source import Positions


class Starts(NamedTuple):
    offsets: Offsets
    marks: dict[int, Mark]
    ends: Offsets
    missed: list[str]


def key_of(topic: str, partition: int) -> str:
    return f"kafka:{topic}:{partition}"


def mark_key_of(topic: str, partition: int) -> str:
    return f"{key_of(topic, partition)}:epoch"


def position_of(topic: str, partition: int, offset: int, mark: Mark) -> dict[str, Any]:
    return {key_of(topic, partition): offset, mark_key_of(topic, partition): [offset, *mark]}


def find_starts(
    client: Client, topic: str, partitions: list[int], saved: Positions, *, from_end: bool
) -> Starts:
    ends = client.end_offsets(partitions, REQUEST_SECONDS)
    firsts = ends if from_end else client.start_offsets(partitions)
    leaders = client.leader_epochs(partitions)
    offsets, marks = dict(firsts), {}
    for each in partitions:
        offsets[each] = saved.get(key_of(topic, each), firsts[each])
        if entry := saved.get(mark_key_of(topic, each)):
            marks[each] = mark = Mark(*entry[1:])
            # Aborted records after the mark may have been replaced, and are safe to pass again.
            if entry[0] == offsets[each] and mark.offset >= firsts[each]:
                offsets[each] = mark.offset
    truncated = find_truncations(client, marks, leaders)
    starts = Starts({}, {}, ends, [])
    for each, offset in offsets.items():
        first, kept = firsts[each], min(offset, ends[each], truncated.get(each, offset))
        start = starts.offsets[each] = max(first, kept)
        if kept < offset or each in truncated:
            starts.missed.append(lost_text(topic, each, kept, offset))
        if offset < first:
            deleted = f"Kafka deleted offsets {offset} to {first - 1} before they were read"
            starts.missed.append(f"{topic}[{each}]: {deleted}")
        is_valid = each in marks and each not in truncated and marks[each].offset == start
        has_epoch = is_valid and marks[each].epoch >= 0
        starts.marks[each] = marks[each] if has_epoch else Mark(start, leaders[each])
    return starts


def find_truncations(
    client: Client, marks: Mapping[int, Mark], leaders: Mapping[int, int]
) -> Offsets:
    """The first offset known to differ, for each log that has changed before its mark."""
    newer = {each: mark for each, mark in marks.items() if 0 <= mark.epoch < leaders[each]}
    # An epoch falls only if the cluster's metadata was restored too, and then no broker knows more.
    older = {each: mark.offset for each, mark in marks.items() if 0 <= leaders[each] < mark.epoch}
    if not newer:
        return older
    try:
        return older | client.divergent_offsets(newer)
    finally:
        client.assign(marks)


def lost_text(topic: str, partition: int, start: int, end: int) -> str:
    if start == end:
        return f"{topic}[{partition}]: Kafka has gone back to an older copy, and may have lost some"
    return f"{topic}[{partition}]: Kafka has lost offsets {start} to {end - 1}, which were read"
