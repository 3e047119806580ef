"""Ids that are read by the column, against one at a time and against hashlib."""

from hashlib import blake2s

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from streamkpi.ingest.columns import ObjectArray
from streamkpi.ingest.parsing.ids import OF_AN_ID, Ids, read_ids
from streamkpi.ingest.source import Batch

PIECES = [*"-0.7aT:'\"\\ \n\0é\x85\u2003\u3000語", "True", "false", "2024-03-01", "T05:00", ".0"]
texts = st.none() | st.lists(st.sampled_from(PIECES), max_size=4).map("".join)
integers = st.none() | st.integers(-(2**63), 2**63 - 1)


def read(columns):
    errors, size = {}, len(columns[0])
    batch = Batch(partition="", size=size, columns={str(at): x for at, x in enumerate(columns)})
    return read_ids(batch, list(batch.columns), errors).texts(), errors


@given(rows=st.lists(st.tuples(texts, integers, texts), min_size=2, max_size=40))
def test_an_arrow_column_reads_as_its_values_do(rows):
    columns, types = list(zip(*rows, strict=True)), (pa.string(), pa.int64(), pa.large_string())
    arrays = [pa.array(x, kind).slice(1) for x, kind in zip(columns, types, strict=True)]
    singly = [read([ObjectArray(list(column[1:]))]) for column in columns]
    assert [read([array]) for array in arrays] == singly
    parts = zip(*(ids for ids, _ in singly), strict=True)
    assert read(arrays)[0] == [ascii(each) if all(each) else "" for each in parts]


def test_bytes_that_are_not_utf_8_are_written_out():
    column = pa.array([b"request \xff", b"request 1"]).view(pa.string())
    assert read([column]) == (["request \\xff", "request 1"], {})


def test_a_key_is_a_short_id_itself_or_else_its_blake2s_digest():
    chance = np.random.default_rng(0)
    ids = [chance.bytes(size).hex()[:size] for size in chance.permutation(300) + 1]
    ids += ["a\0", "größe\udc80 and more"]
    for prefix in (b"", OF_AN_ID):
        whole = [prefix + text.encode(errors="surrogatepass") for text in ids]
        keys = [x if len(x) < 16 and x[-1] else blake2s(x, digest_size=16).digest() for x in whole]
        assert Ids.of(ids).keys(prefix).tobytes() == np.array(keys, "S16").tobytes()
