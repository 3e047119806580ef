"""Whichever way its bins come, and in whichever form it holds them, the histogram is the same."""

import numpy as np
import pytest

from streamkpi.accumulators.histogram import Histogram

SHAPES = {
    "normal": lambda draw, size: draw.normal(size=size),
    "few values": lambda draw, size: draw.integers(-3, 4, size).astype(float),
    "clusters within clusters": lambda draw, size: (
        (draw.integers(0, 3, (size, 5)) * 1e-3 ** np.arange(5)).sum(axis=1)
        + draw.random(size) * 1e-15
    ),
    "every power of ten": lambda draw, size: (
        draw.choice([-1, 1], size) * 10 ** draw.uniform(-280, 280, size)
    ),
}


def expected_bins(values, weights, limit):
    """From the definition, in NumPy."""
    order = np.argsort(values := values[weights.any(axis=1)])
    values, weights = values[order] + 0.0, weights[weights.any(axis=1)][order]
    bits = values.view(np.uint64)
    keys = np.where(values < 0, ~bits, bits | np.uint64(2**63))
    for shift in range(64):
        firsts = np.unique(keys >> np.uint64(shift), return_index=True)[1]
        if len(firsts) <= limit:
            break
    lasts = np.append(firsts[1:], len(values)) - 1
    return np.column_stack([values[firsts], values[lasts], np.add.reduceat(weights, firsts)])


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("limit", [2, 7, 64, 1000])
def test_any_mix_of_chunks_merges_and_dumps_gives_the_defined_bins(shape, limit):
    draw = np.random.default_rng(limit)
    for _ in range(10):
        total, seen = Histogram(limit, False), [(np.ones(1), np.ones((1, 2)))]
        total.add(np.ones(1), np.ones(1), np.ones(1))
        for size in draw.choice([0, 1, 30, limit // 2, limit, 5 * limit], 6):
            seen.append((SHAPES[shape](draw, size), draw.integers(0, 3, (size, 2)).astype(float)))
            way = draw.integers(3)
            chunk = Histogram(limit, False) if way else total
            chunk.add(seen[-1][0], *np.ascontiguousarray(seen[-1][1].T))
            if way == 1:
                total.merge(chunk)
            elif way == 2:
                total.merge_dump(chunk.dump())
            values, weights = map(np.concatenate, zip(*seen, strict=True))
            np.testing.assert_array_equal(total.bins(), expected_bins(values, weights, limit))
