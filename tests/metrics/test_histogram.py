"""Whichever way its bins come, and in whichever form it holds them, the histogram is the same."""

from contextlib import suppress
from itertools import product

import numpy as np
import pytest

from streamkpi.accumulators.histogram import Histogram

SHAPES = {
    "normal": lambda draw, size: draw.normal(size=size),
    "few values": lambda draw, size: draw.integers(-3, 4, size).astype(float),
    "repeated values": lambda draw, size: draw.integers(0, 2500, size) / 10,
    "clusters within clusters": lambda draw, size: (
        (draw.integers(0, 3, (size, 5)) * 1e-3 ** np.arange(5)).sum(axis=1)
        + draw.random(size) * 1e-15
    ),
    "every power of ten": lambda draw, size: (
        draw.choice([-1, 1], size) * 10 ** draw.uniform(-280, 280, size)
    ),
}


def keys_of(values):
    bits = (values + 0.0).view(np.uint64)
    return np.where(values < 0, ~bits, bits | np.uint64(2**63))


def expected_sample(values, weights, size):
    values, places = np.unique(values[weights > 0], return_inverse=True)
    hashes = keys_of(values) * np.uint64(0x02E7BAC98A42A569)
    kept = np.sort(np.argsort(hashes)[:size])
    rate = hashes[kept].max() / 2**64 if len(kept) == size else 1
    return values[kept], np.bincount(places, weights[weights > 0])[kept], rate


def expected_bins(values, weights, limit):
    """From the definition, in NumPy."""
    order = np.argsort(values := values[weights.any(axis=1)])
    values, weights = values[order] + 0.0, weights[weights.any(axis=1)][order]
    keys = keys_of(values)
    for shift in range(64):
        firsts = np.unique(keys >> np.uint64(shift), return_index=True)[1]
        if len(firsts) <= limit:
            break
    lasts = np.append(firsts[1:], len(values)) - 1
    return np.column_stack([values[firsts], values[lasts], np.add.reduceat(weights, firsts)])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", [2, 7, 64, 1000, 2500])  # the last releases the GIL
def test_any_mix_of_chunks_merges_and_dumps_gives_the_defined_bins_and_samples(shape, limit):
    draw = np.random.default_rng(limit)
    for _ in range(10):
        total, seen = Histogram(limit, False, True), [(np.ones(1), np.ones((1, 2)))]
        total.add(np.ones(1), np.ones(1), np.ones(1))
        for size in draw.choice([0, 1, 30, limit // 2, limit, 5 * limit], 6):
            seen.append((SHAPES[shape](draw, size), draw.integers(0, 3, (size, 2)).astype(float)))
            way = draw.integers(3)
            chunk = Histogram(limit, False, True) if way else total
            chunk.add(seen[-1][0], *np.ascontiguousarray(seen[-1][1].T))
            if way == 1:
                total.merge(chunk)
            elif way == 2:
                total.merge_dump(chunk.dump())
            values, weights = map(np.concatenate, zip(*seen, strict=True))
            np.testing.assert_array_equal(total.bins(), expected_bins(values, weights, limit))
            is_exact = len(np.unique(values[weights.any(axis=1)])) <= limit
            for column in (0, 1):
                expected = expected_sample(values, weights[:, column], 2 * limit)
                np.testing.assert_equal(total.sample(column), ([], [], 1) if is_exact else expected)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_adding_by_column_equals_adding_a_weight_to_each(is_weighted):
    draw = np.random.default_rng(0)
    values, columns = np.append(draw.random(999), np.nan), draw.integers(0, 2, 1000, np.int8)
    weights = draw.integers(0, 3, 1000).astype(float) if is_weighted else np.ones(1000)
    by_column, by_weights = (Histogram(64, True, True) for _ in range(2))
    by_column.add_by_column(values, columns, weights if is_weighted else None)
    by_weights.add(values, weights * (1 - columns), weights * columns)
    assert by_column.dump() == by_weights.dump()


def test_an_exact_histogram_stores_no_sample():
    plain, sampled = Histogram(64, False), Histogram(64, False, True)
    for each in (plain, sampled):
        each.add(np.arange(1000.0) % 64)
    assert sampled.dump() == plain.dump()


STORED = {
    **SHAPES,
    "float32": lambda draw, size: draw.random(size).astype(np.float32).astype(float),
    "four decimals": lambda draw, size: draw.normal(size=size).round(4),
    "all rounded but one": lambda draw, size: np.append(draw.random(size - 1).round(2), 1 / 3),
    "large whole numbers": lambda draw, size: draw.integers(-(2**55), 2**55, size).astype(float),
    "neighbours": lambda draw, size: 0.5 + draw.integers(-size, size, size) * 2.0**-53,
    "the extremes": lambda draw, size: draw.choice([-1e290, -5e-324, 0, 5e-324, 1, 1e290], size),
}


@pytest.mark.parametrize("shape", STORED)
@pytest.mark.parametrize("of_scores", [False, True])
def test_a_dump_loses_nothing(shape, of_scores):
    draw = np.random.default_rng(0)
    for size, scale in product([1, 2, 32, 33, 34, 500, 3000], [1, 2.0**52, 0.1, 1e-300]):
        source, copy = (Histogram(1000, of_scores, True) for _ in range(2))
        source.add(STORED[shape](draw, size), *draw.integers(0, 4, (2, size)) * float(scale))
        copy.merge_dump(source.dump())
        np.testing.assert_array_equal(copy.bins(), source.bins())
        for column in (0, 1):
            np.testing.assert_equal(copy.sample(column), source.sample(column))


@pytest.mark.parametrize(
    ("shape", "most_bytes"), [("normal", 6.3), ("float32", 2.4), ("four decimals", 1.4)]
)
def test_a_dump_takes_little_more_than_its_values_need(shape, most_bytes):
    histogram = Histogram(4096, True, True)
    histogram.add(STORED[shape](np.random.default_rng(0), 2000))
    assert len(histogram.dump()) < most_bytes * 2000


@pytest.mark.parametrize("limit", [8, 100])
@pytest.mark.parametrize("shape", ["normal", "four decimals"])
def test_damaged_bytes_are_refused_and_add_nothing_or_else_make_sound_bins(shape, limit):
    draw, source = np.random.default_rng(0), Histogram(limit, False, True)
    source.add(STORED[shape](draw, 40), *draw.integers(0, 3, (2, 40)).astype(float))
    data = source.dump()
    for unsound in (*(data[:size] for size in range(len(data))), data + b"\0"):
        with pytest.raises(ValueError, match="the histogram"):
            (target := Histogram(limit, False, True)).merge_dump(unsound)
        assert not target
    for at, bit in product(range(len(data)), range(8)):
        flipped, target = bytearray(data), Histogram(limit, False, True)
        flipped[at] ^= 1 << bit
        with suppress(ValueError):
            target.merge_dump(bytes(flipped))
        bins = target.bins()
        assert not (bins[1:, 0] <= bins[:-1, 1]).any()
        assert (bins[:, 2:].min(axis=1, initial=1) >= 0).all()
        assert (bins[:, 2:].sum(axis=1) > 0).all()
