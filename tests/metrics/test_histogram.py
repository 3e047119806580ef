"""Whichever way its bins come, and in whichever form it holds them, the histogram is the same."""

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
@pytest.mark.parametrize("limit", [2, 7, 64, 1000])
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


def test_an_exact_histogram_stores_no_sample():
    plain, sampled = Histogram(64, False), Histogram(64, False, True)
    for each in (plain, sampled):
        each.add(np.arange(1000.0) % 64)
    assert sampled.dump() == plain.dump()


def test_an_unsound_sample_is_refused_and_adds_nothing():
    source, target = Histogram(2, False, True), Histogram(2, False, True)
    source.add(np.arange(9.0))
    # The first sample has four hashes and four one-byte weights, and the second only its header.
    data = source.dump()
    start, hashes, weights, second = data[:-41], data[-41:-9], data[-9:-5], data[-5:]
    for unsound in (
        start + hashes[8:] + hashes[:8] + weights + second,
        start + hashes + bytes(4) + second,
        *(data[:-cut] for cut in range(1, 46)),
        data + second,
    ):
        with pytest.raises(ValueError, match="the histogram"):
            target.merge_dump(unsound)
    assert not target
