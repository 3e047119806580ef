"""Seeded partition logs in Kafka's format, and the two readers that must agree on them."""

import struct
from types import SimpleNamespace
from typing import NamedTuple

from crc32c import crc32c
from kafka import TopicPartition, codec
from kafka.consumer.fetcher import Fetcher
from kafka.record import MemoryRecords
from kafka.record.util import encode_varint

from streamkpi.connectors.kafka.fetches import WholeFetch

PARTITION = TopicPartition("t", 0)
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 8, 16, 32
CODECS = {
    "none": (0, bytes),
    "gzip": (1, codec.gzip_encode),
    "snappy in Java's blocks": (2, lambda data: codec.snappy_encode(data, xerial_blocksize=200)),
    "snappy": (2, lambda data: codec.snappy_encode(data, xerial_compatible=False)),
    "lz4": (3, codec.lz4_encode),
    "zstd": (4, codec.zstd_encode),
}


class Record(NamedTuple):
    offset_delta: int
    value: bytes | None = b"{}"
    key: bytes | None = None
    headers: tuple = ()
    time_delta: int = 0


class Aborted(NamedTuple):
    producer_id: int
    first_offset: int


def varint(number):
    encoded = bytearray()
    encode_varint(number, encoded.append)
    return bytes(encoded)


def sized(data):
    return varint(-1) if data is None else varint(len(data)) + data


def encoded_records(records):
    return b"".join(
        sized(
            b"\0"
            + (varint(each.time_delta) + varint(each.offset_delta))
            + (sized(each.key) + sized(each.value) + varint(len(each.headers)))
            + b"".join(sized(name) + sized(value) for name, value in each.headers)
        )
        for each in records
    )


def record_batch(
    base, records, *, codec="none", flags=0, epoch=0, producer=-1, last=None, edit=bytes
):
    """`edit` changes the records' bytes before they are compressed and the checksum is taken."""
    number, compress = CODECS[codec]
    last = records[-1].offset_delta if last is None else last
    times = (1_700_000_000_000 + base, 1_800_000_000_000 + base)
    covered = struct.pack(">hiqqqhii", number | flags, last, *times, producer, 0, 0, len(records))
    covered += compress(edit(encoded_records(records)))
    return struct.pack(">qiibI", base, len(covered) + 9, epoch, 2, crc32c(covered)) + covered


def marker(offset, producer, *, commits, epoch=0):
    record = Record(0, bytes(6), struct.pack(">hh", 0, commits))
    flags = TRANSACTIONAL | CONTROL
    return record_batch(offset, [record], flags=flags, producer=producer, epoch=epoch)


def random_log(chance, edit=bytes):
    """Its batches, its aborted transactions, and an offset in its first batch."""

    def blob():
        size = chance.choice([0, 1, 5, 63, 64, 300])
        return chance.choice([None, chance.randbytes(size), b"ab" * size, b"ab" * size])

    def record(delta):
        names = chance.choices(["", "a", "model", "größe"], k=chance.choice([0, 0, 1, 3]))
        headers = tuple((name.encode(), blob()) for name in names)
        return Record(delta, blob(), blob(), headers, chance.choice([0, -1, 70, 2**40, -(2**41)]))

    batches, aborted, begun = [], [], {}
    offset = start = chance.choice([0, 1000, 2**40])
    epoch, codecs = chance.choice([-1, 0, 7]), chance.sample(list(CODECS), chance.randint(1, 6))
    for _ in range(chance.randint(1, 12)):
        producer, span = chance.choice([-1, 0, 1, 2**40]), chance.choice([1, 2, 5, 20])
        if producer in begun and chance.random() < 0.6:
            commits, first, span = chance.random() < 0.5, begun.pop(producer), 1
            aborted += [] if commits else [Aborted(producer, first)]
            batches.append(marker(offset, producer, commits=commits, epoch=epoch))
        else:
            flags = chance.choice([0, LOG_APPEND_TIME])
            if producer in begun or (producer >= 0 and chance.random() < 0.7):
                flags |= TRANSACTIONAL
                begun.setdefault(producer, offset)
            kept = chance.choice([1, 1, 0.5, 0])  # by compaction
            records = [record(delta) for delta in range(span) if chance.random() < kept]
            settings = {"flags": flags, "epoch": epoch, "producer": producer, "last": span - 1}
            name = chance.choice(codecs) if records else "none"
            batches.append(record_batch(offset, records, codec=name, edit=edit, **settings))
        start += chance.randrange(span) if len(batches) == 1 else 0
        offset, epoch = offset + span + chance.choice([0, 0, 9]), epoch + (chance.random() < 0.2)
    # The marker of these comes in a later fetch.
    aborted += [Aborted(*each) for each in begun.items() if chance.random() < 0.5]
    return batches, chance.sample(aborted, len(aborted)), start


def whole_fetch(data, offset=0, aborted=(), *, committed=True, check_crcs=True, epoch=-1):
    position = SimpleNamespace(position=SimpleNamespace(leader_epoch=epoch))
    (fetch,) = WholeFetch(
        SimpleNamespace(assignment={PARTITION: position}),
        *(offset, PARTITION, MemoryRecords(data)),
        check_crcs=check_crcs,
        isolation_level=int(committed),
        aborted_transactions=aborted,
        on_drain=lambda _: None,
    ).take()
    return fetch


def rows_of(messages):
    for column in (messages.keys, messages.values, messages.headers):
        column.validate(full=True)
    numbers = (messages.offsets, messages.timestamps, messages.leader_epochs)
    texts = (messages.keys.to_pylist(), messages.values.to_pylist(), messages.header_lists())
    return list(zip(*(each.tolist() for each in numbers), *texts, strict=True))


def read_by_us(data, offset=0, aborted=(), *, most_records=1000, most_bytes=2**20, **options):
    """The messages, and then the position and its epoch."""
    fetch = whole_fetch(data, offset, aborted, **options)
    rows = [row for each in fetch.read(most_records, most_bytes) for row in rows_of(each)]
    return rows, fetch.next_fetch_offset, fetch.leader_epoch


def read_by_the_client(data, offset=0, aborted=(), *, committed=True):
    options = {"isolation_level": int(committed), "aborted_transactions": aborted}
    fetch = Fetcher.PartitionRecords(offset, PARTITION, MemoryRecords(data), **options)
    rows = [
        (
            x.offset,
            -1 if x.timestamp is None else x.timestamp,
            x.leader_epoch,
            x.key,
            x.value,
            x.headers,
        )
        for x in fetch.take()
    ]
    assert not fetch.take() if fetch else True  # it raises any error that it has held back
    return rows, fetch.next_fetch_offset, fetch.leader_epoch
