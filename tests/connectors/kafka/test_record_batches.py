"""The compiled reader of record batches, beside kafka-python's own."""

import random
import struct

import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from streamkpi.connectors.kafka.client import ClientError
from support.record_batches import (
    CODECS,
    CONTROL,
    TRANSACTIONAL,
    Aborted,
    Record,
    marker,
    random_log,
    read_by_the_client,
    read_by_us,
    record_batch,
    whole_fetch,
)

THREE = [Record(0, b"a"), Record(1, b"b"), Record(2, b"c")]


def values_of(result):
    return [row[4] for row in result[0]]


def patched(batch, at, replacement):
    """With a checksum that fits."""
    batch = batch[:at] + replacement + batch[at + len(replacement) :]
    return batch[:17] + crc32c(batch[21:]).to_bytes(4) + batch[21:]


@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([1, 7, 1000]))
def test_it_reads_what_kafka_python_reads(seed, committed, most_records):
    chance = random.Random(seed)
    for _ in range(5):
        batches, aborted, offset = random_log(chance)
        data = b"".join(batches)
        data = data[: chance.choice([None, chance.randint(len(batches[0]), len(data))])]
        ours = read_by_us(data, offset, aborted, committed=committed, most_records=most_records)
        assert ours == read_by_the_client(data, offset, aborted, committed=committed)


@pytest.mark.parametrize("codec", CODECS)
def test_a_large_batch_beside_small_ones(codec):
    large = [Record(at, b"%d" % (at % 5) * 900) for at in range(2000)]
    batches = [(0, THREE), (3, large), (2003, THREE)]
    data = b"".join(record_batch(base, records, codec=codec) for base, records in batches)
    assert read_by_us(data, most_records=5000, most_bytes=2**22) == read_by_the_client(data)


def test_pieces_hold_whole_batches_up_to_the_limits():
    data = b"".join(record_batch(3 * at, THREE, codec="zstd") for at in range(5))
    assert list(map(len, whole_fetch(data).read(7, 1000))) == [6, 6, 3]
    assert list(map(len, whole_fetch(data).read(1, 1000))) == [3] * 5
    assert list(map(len, whole_fetch(data).read(1000, 30))) == [3] * 5


@pytest.mark.parametrize("codec", list(CODECS)[1:])
def test_decompression_is_bounded(codec):
    codec = codec.removesuffix(" in Java's blocks")
    data = record_batch(5, [Record(0, bytes(2**24))], codec=codec)
    with pytest.raises(ClientError, match=r"offset 5: it is over 100,000 bytes.*receive_message_"):
        read_by_us(data, 5, most_bytes=100_000)
    assert values_of(read_by_us(data, 5, most_bytes=2**25)) == [bytes(2**24)]


def test_an_empty_fetch_keeps_the_position_and_its_epoch():
    assert read_by_us(b"", 12, epoch=4) == ([], 12, 4)


def test_a_marker_that_compaction_has_emptied_is_passed():
    emptied = record_batch(0, [], flags=TRANSACTIONAL | CONTROL, producer=1, last=0)
    undone = record_batch(1, THREE, flags=TRANSACTIONAL, producer=1)
    data = emptied + undone + marker(4, 1, commits=False) + record_batch(5, THREE[:1])
    result = read_by_us(data, 0, [Aborted(1, 0)])
    assert (values_of(result), result[1]) == ([b"a"], 6)


@pytest.mark.parametrize(("magic", "codec"), [(0, 0), (0, 1), (1, 0), (1, 2)])
def test_old_message_formats_are_left_to_the_client(magic, codec):
    builder = LegacyRecordBatchBuilder(magic, codec, 1000)
    for at, value in enumerate([b"x", None, b"y"]):
        builder.append(at, timestamp=1000 + at, key=b"k", value=value)
    old, new = bytes(builder.build()), record_batch(3, THREE)
    old = struct.pack(">q", 2) + old[8:] if codec else old  # as the broker sets it
    assert read_by_us(old + new, 1) == (read_by_the_client(old, 1)[0], 3, -1)
    assert values_of(read_by_us(old + new, 1)) == [None, b"y"]
    assert read_by_us(new + old, 3) == read_by_the_client(new, 3)


SOUND = record_batch(3, THREE)
DAMAGED = [
    (SOUND[:-1] + b"?", "it fails its CRC check"),
    (patched(SOUND, 16, b"\3"), "it has message format 3, which is unknown"),
    (patched(SOUND, 22, b"\5"), "it has compression codec 5, which is unknown"),
    (patched(SOUND, 8, struct.pack(">i", -12)), "its length is impossible"),
    (patched(SOUND, 8, struct.pack(">i", 30)), "its length is impossible"),
    (patched(SOUND, 0, struct.pack(">q", 2**63 - 2)), "its offsets are out of order"),
    (patched(SOUND, 0, struct.pack(">q", -3)), "its offsets are out of order"),
    (patched(SOUND, 57, struct.pack(">i", -1)), "its records are malformed"),
    (patched(SOUND, 57, struct.pack(">i", 2)), "its records are malformed"),
    (patched(SOUND, 57, struct.pack(">i", 2**31 - 1)), "its records are malformed"),
    (record_batch(3, THREE, last=1), "its records are malformed"),
    (record_batch(3, [Record(0, headers=((None, b""),))]), "its records are malformed"),
    (record_batch(3, THREE, codec="gzip", edit=lambda x: x + b"\0"), "its records are malformed"),
    (record_batch(3, THREE, codec="lz4", edit=lambda x: x[:-1]), "its records are malformed"),
    *(
        (patched(SOUND, 22, bytes([number])), f"its {name} data is malformed")
        for number, name in enumerate(["gzip", "snappy", "lz4", "zstd"], 1)
    ),
]


@pytest.mark.parametrize(("batch", "cause"), DAMAGED, ids=range(len(DAMAGED)))
def test_a_damaged_batch_is_named_once_all_before_it_is_read(batch, cause):
    first, values = record_batch(0, THREE, codec="gzip"), []

    def consume():
        for data, offset in ((first + batch + record_batch(9, THREE), 0), (batch, 3)):
            for messages in whole_fetch(data, offset).read(1000, 1000):
                values.extend(messages.values.to_pylist())

    with pytest.raises(ClientError, match=rf"the record batch at t\[0\] offset 3: {cause}"):
        consume()
    assert values == [b"a", b"b", b"c"]


def test_checksums_can_be_switched_off():
    data = SOUND[:-2] + b"d\0"
    assert values_of(read_by_us(data, 3, check_crcs=False)) == [b"a", b"b", b"d"]
