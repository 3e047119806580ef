"""The compiled index, against a dict."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi.accumulators.hash_index import ABSENT, HashIndex, grouped
from streamkpi.config.validation import make_config
from streamkpi.join import scratch


def keys_of(numbers):
    return np.array([b"%d" % number for number in numbers], "S16")


@given(st.lists(st.tuples(st.booleans(), st.lists(st.integers(0, 400), max_size=300)), max_size=12))
def test_it_holds_what_a_dict_does(steps):
    index, plain = HashIndex(lambda size: np.zeros(size, np.uint8)), {}
    for step, (is_put, numbers) in enumerate(steps):
        if is_put:
            before = []
            for number in numbers:
                before.append(plain.get(number, ABSENT))
                plain[number] = step % 2
            values = np.full(len(numbers), step % 2, np.uint32)
            assert index.put(keys_of(numbers), values).tolist() == before
        else:
            index.remove(keys_of(numbers), np.zeros(len(numbers), np.uint32))
            plain = {key: value for key, value in plain.items() if value or key not in numbers}
        assert index.find(keys_of(range(401))).tolist() == [
            plain.get(x, ABSENT) for x in range(401)
        ]
        assert len(index) == len(plain)


@pytest.mark.parametrize("folder", ["", "absent"])
def test_a_large_index_grows_and_shrinks_in_scratch_files_or_without(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(scratch, "LARGEST_IN_MEMORY", 2**17)
    index = scratch.new_index(make_config({"state": tmp_path / folder / "s.db"}))
    values = np.arange(1_200_000, dtype=np.uint32)
    keys = values.astype(np.uint64)
    for rows in np.array_split(values, 9):
        index.put(keys[rows], rows)
    assert (index.find(keys) == values).all()
    index.remove(keys[100:], values[100:])
    assert (index.find(keys) == np.where(values < 100, values, ABSENT)).all()
    assert not list(tmp_path.iterdir())


@given(st.lists(st.integers(-5, 5)))
def test_groups_and_their_rows_stay_in_order(numbers):
    order, edges = grouped(np.array(numbers, np.int64))
    groups = [order[start:stop].tolist() for start, stop in pairwise(edges)]
    rows = [[at for at, x in enumerate(numbers) if x == first] for first in dict.fromkeys(numbers)]
    assert groups == rows
