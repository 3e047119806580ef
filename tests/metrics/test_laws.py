"""The laws that every accumulator obeys, written once."""

import copy
import pickle
import random
import sys
import zlib

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from streamkpi import BinaryMetrics, RegressionMetrics, from_bytes
from support.compare import assert_close, assert_within
from support.kinds import BINS, every_kind, for_kinds

binned_kinds = for_kinds("binary", "multiclass", "regression")
plain_kinds = for_kinds("binary", "regression")


def assert_same_state(actual, expected):
    assert actual.dump()[1] == expected.dump()[1]
    assert_close(actual.result(), expected.result())


@every_kind
@given(data=st.data(), weighted=st.booleans(), cut=st.integers(0, 30))
def test_values_equal_the_reference(kind, data, weighted, cut):
    rows = [(*row[:2], row[2] if weighted else 1) for row in data.draw(kind.rows)]
    assume(any(weight for *_, weight in rows))
    metrics = kind.fed(rows)
    expected = kind.reference(*zip(*rows, strict=True))
    assert_close(metrics.result(), expected, 1e-10)
    assert_close(kind.fed(rows[:cut]).merge(kind.fed(rows[cut:])).result(), expected, 1e-10)
    for name, value in metrics.result().items():
        assert_close(metrics.bounds(name), (value, value), 0)
        assert_close(metrics.get(name), value, 0)


@binned_kinds
@given(data=st.data(), bins=BINS)
def test_bounds_always_hold(kind, data, bins):
    rows = data.draw(kind.wild_rows)
    assume(any(weight for *_, weight in rows))
    metrics = kind.fed(rows, bins)
    with np.errstate(all="ignore"):
        expected = kind.reference(*zip(*rows, strict=True))
    for name in kind.binned:
        assert_within(metrics.bounds(name), expected[name])
        assert_within(metrics.bounds(name), metrics.get(name))


@every_kind
@given(data=st.data(), bins=BINS, seed=st.integers(0, 1000), parts=st.integers(1, 5))
def test_any_order_split_and_merge_agree(kind, data, bins, seed, parts):
    rows = data.draw(kind.rows)
    shuffled = random.Random(seed).sample(rows, len(rows))
    pieces = [kind.fed(shuffled[part::parts], bins) for part in range(parts)]
    saved = [piece.to_bytes() for piece in pieces]
    merged = kind.make(bins=bins)
    for piece in pieces:
        assert merged.merge(piece) is merged
    assert_same_state(merged, kind.fed(rows, bins))
    assert [piece.to_bytes() for piece in pieces] == saved


@every_kind
@given(data=st.data(), bins=BINS)
def test_update_equals_update_many(kind, data, bins):
    rows = data.draw(kind.wild_rows)
    truth, output, weight = map(list, zip(*rows, strict=True))
    at_once = kind.make(bins=bins)
    at_once.update_many(truth, **{kind.output: output}, weight=weight)
    assert at_once.to_bytes() == kind.fed(rows, bins).to_bytes()


@binned_kinds
@given(data=st.data(), bins=BINS)
def test_reading_changes_nothing(kind, data, bins):
    rows = data.draw(kind.rows)
    watched = kind.make(bins=bins)
    for row in rows:
        kind.feed(watched, [row]).get(kind.binned[0])
    assert watched.to_bytes() == kind.fed(rows, bins).to_bytes()


@every_kind
@given(data=st.data(), bins=BINS)
def test_merging_with_itself_doubles(kind, data, bins):
    rows = data.draw(kind.rows)
    metrics = kind.fed(rows, bins)
    assert_same_state(metrics.merge(metrics), kind.fed(rows * 2, bins))


@every_kind
@pytest.mark.parametrize(
    "clone",
    [
        lambda metrics: from_bytes(metrics.to_bytes()),
        lambda metrics: pickle.loads(pickle.dumps(metrics)),
        copy.copy,
        copy.deepcopy,
    ],
    ids=["bytes", "pickle", "copy", "deepcopy"],
)
@given(data=st.data(), bins=BINS)
def test_a_clone_carries_on_alone(kind, clone, data, bins):
    first, second = data.draw(kind.rows), data.draw(kind.rows)
    original = kind.fed(first, bins)
    cloned = clone(original)
    assert_same_state(cloned, original)
    kind.feed(cloned, second)
    assert_same_state(cloned, kind.fed(first + second, bins))
    assert_same_state(original, kind.fed(first, bins))


@every_kind
@settings(max_examples=5)
@given(data=st.data())
def test_any_damage_to_the_bytes_is_refused(kind, data):
    data = kind.fed(data.draw(kind.rows)).to_bytes()
    flipped = (data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :] for at in range(len(data)))
    cut = (data[:at] for at in range(len(data)))
    for damaged in (*flipped, *cut, data + b"\0"):
        with pytest.raises(ValueError, match="these bytes"):
            from_bytes(damaged)


@plain_kinds
@given(data=st.data())
def test_invalid_bins_are_refused_even_under_a_right_checksum(kind, data):
    body = bytearray(kind.fed([(1, 0.9, 1), (0, 0.2, 1)]).to_bytes()[:-4])
    keys = len(body) - 2 * 8 - 2 * 2  # two keys, then two pairs of one-byte weights
    first, second = body[keys : keys + 8], body[keys + 8 : keys + 16]
    unsound = [second + first, first + first, bytes(8) + second, first]
    body[keys : keys + 16] = data.draw(st.sampled_from(unsound))
    with pytest.raises(ValueError, match="damaged"):
        from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


@every_kind
@given(data=st.data(), at=st.integers(14, 10**4), byte=st.integers(0, 255))
def test_bytes_altered_under_a_right_checksum_load_or_are_refused(kind, data, at, byte):
    body = bytearray(kind.fed(data.draw(kind.rows)[:5]).to_bytes()[:-4])
    body[at % len(body)] = byte
    try:
        outcome = from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))
    except ValueError as error:
        outcome = str(error)
    assert isinstance(outcome, kind.task) or outcome.startswith("these bytes")


@every_kind
def test_printing(kind):
    metrics = kind.make()
    assert repr(metrics).startswith(f"<{kind.task.__name__}: 0 events, ")
    for name in metrics.result():
        assert f"  {name} " in str(metrics)
        assert f"<th>{name}</th>" in metrics._repr_html_()


@every_kind
def test_a_newer_format_is_refused_by_name(kind):
    data = kind.make().to_bytes()
    with pytest.raises(ValueError, match="format 3"):
        from_bytes(data[:4] + b"\3" + data[5:])


@every_kind
def test_an_empty_state_is_small_and_undefined(kind):
    result = kind.make().result()
    assert result.pop("count") == 0
    assert np.isnan(list(result.values())).all()
    assert sys.getsizeof(kind.make()) < 2000


@plain_kinds
def test_memory_stops_growing_at_bins(kind):
    generator = np.random.default_rng(0)
    metrics, sizes = kind.make(bins=1024), set()
    for _ in range(20):
        metrics.update_many(generator.integers(0, 2, 20_000), generator.normal(size=20_000))
        sizes.add(sys.getsizeof(metrics))
    assert len(sizes) == 1
    assert sizes.pop() < 1024 * (70 + 64)  # the bins, and the samples
    assert 512 <= len(metrics.histogram.bins()) <= 1024


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (BinaryMetrics(threshold=0.3), "threshold is 0.5 here and 0.3 there"),
        (BinaryMetrics(positive="spam"), "positive"),
        (BinaryMetrics(bins=64), "bins"),
        (RegressionMetrics(), "RegressionMetrics into BinaryMetrics"),
        (None, "NoneType"),
    ],
)
def test_unlike_accumulators_do_not_merge(other, message):
    with pytest.raises(ValueError, match=message):
        BinaryMetrics().merge(other)
