"""Tables of sketches: filled by the column, and stored in few bytes with nothing lost."""

from collections import defaultdict
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from streamkpi.accumulators.accumulator import LARGEST_NUMBER
from streamkpi.accumulators.histogram import Histogram
from streamkpi.accumulators.sketch import FieldColumn, SketchTable
from streamkpi.accumulators.sketch_codec import dump_table, load_table
from streamkpi.ingest.events import FieldValues
from streamkpi.metrics.inputs.class_rows import ClassRows

numbers = st.sampled_from(
    [
        st.floats(-LARGEST_NUMBER, LARGEST_NUMBER),
        st.floats(0, 1),
        st.floats(allow_nan=False, allow_infinity=False, width=32),
        st.integers(-(2**62), 2**62).map(float),
        st.builds(lambda n, digits: n / 10**digits, st.integers(-9999, 9999), st.integers(0, 17)),
    ]
)
weights = st.sampled_from(
    [st.just(1.0), st.integers(0, 3), st.integers(0, 2**60), st.floats(0, 1e200), st.floats(0, 1)]
)
events = st.tuples(numbers, weights, weights).flatmap(
    lambda kinds: st.lists(
        st.tuples(kinds[0] | st.none() | st.text(max_size=3), *kinds[1:]), max_size=20
    ).flatmap(lambda some: st.lists(st.tuples(*kinds), max_size=20).map(some.__add__))
)


def columns_of(**fields):
    return [FieldColumn(name, x.numbers, x.categories) for name, x in fields.items()]


def table_of(rows, bins, batch=100):
    table, values = SketchTable(bins), FieldValues.of([row[0] for row in rows])
    columns = columns_of(größe=values, reversed=values[::-1])
    firsts, seconds = (np.array([row[at] for row in rows], float) for at in (1, 2))
    for at in range(0, len(rows), batch):
        some = np.arange(at, min(at + batch, len(rows)))
        table.add(columns, some, firsts[some], seconds[some])
    return table


def contents(table):
    return {field: sketch.dump() for field, sketch in table.sketches.items()}


@given(rows=events, bins=st.sampled_from([4, 64]), batch=st.sampled_from([1, 7, 100]))
def test_a_table_has_what_adding_each_event_gives(rows, bins, batch):
    histogram, categories = Histogram(bins, True), defaultdict(lambda: np.zeros(2))
    for value, *pair in rows:
        if pair[0] and isinstance(value, str):
            categories[value] += np.array(pair, float)
        elif pair[0] and value is not None:
            histogram.add(*(np.array([each], float) for each in (value, *pair)))
    sketch = table_of(rows, bins, batch).sketch("größe")
    np.testing.assert_allclose(sketch.numbers.bins(), histogram.bins(), rtol=1e-12)
    assert sketch.categories.keys() == categories.keys()
    for name, pair in categories.items():
        np.testing.assert_allclose(sketch.categories[name], pair, rtol=1e-12)


@given(rows=events, bins=st.sampled_from([4, 64]), batch=st.sampled_from([1, 100]))
def test_a_dump_loses_no_bit(rows, bins, batch):
    table, loaded = table_of(rows, bins, batch), SketchTable(bins)
    expected = contents(table)
    load_table(loaded, data := dump_table(table))
    assert contents(loaded) == contents(table) == expected
    assert dump_table(loaded) == data


@pytest.mark.parametrize("batch", [50, 3000, 120_000])
def test_long_columns_give_the_same_bins_in_any_batches(batch):
    random = np.random.default_rng(0)
    values, errors = random.lognormal(size=120_000), (random.random(120_000) < 0.2) * 1.0
    columns = columns_of(full=FieldValues(values), cents=FieldValues(values.round(2)))
    table, expected, loaded = SketchTable(1024), SketchTable(1024), SketchTable(1024)
    for rows in np.split(random.permutation(120_000), 120_000 // batch):
        table.add(columns, rows, np.ones(batch), errors[rows])
    expected.sketch("full").numbers.add(values, np.ones(120_000), errors)
    expected.sketch("cents").numbers.add(values.round(2), np.ones(120_000), errors)
    load_table(loaded, dump_table(table))
    assert contents(loaded) == contents(expected)


def test_a_row_may_list_several_categories_or_all():
    starts, stops, table = np.array([0, 2, 2]), np.array([2, 2, 3]), SketchTable(8)
    some = ClassRows(["a", "b"], starts, stops, np.array([1, 0, 1], np.int32))
    every = ClassRows(["a", "b"], np.array([0, 2, 4]), np.array([2, 4, 6]), None)
    table.add(columns_of(some=FieldValues(None, some), all=FieldValues(None, every)), np.arange(3))
    assert table.sketch("some").categories == {"a": (1, 0), "b": (2, 0)}
    assert table.sketch("all").categories == {"a": (3, 0), "b": (3, 0)}


@pytest.mark.parametrize("row", [-1, 2])
def test_a_row_that_a_column_lacks_is_refused(row):
    with pytest.raises(IndexError, match="'amount' has too few rows"):
        SketchTable(8).add(columns_of(amount=FieldValues(np.ones(2))), np.array([row]))


@pytest.mark.parametrize(
    ("convert", "most"),
    [(lambda x: x.round(2), 1), (np.float32, 3.1), (np.float64, 6.8)],
    ids=["cents", "float32", "float64"],
)
def test_a_value_takes_few_bytes_and_an_event_s_loss_is_stored_once(convert, most):
    random, plain, with_losses = np.random.default_rng(0), SketchTable(1024), SketchTable(1024)
    fields = {f"f{at}": FieldValues(convert(random.normal(size=100))) for at in range(60)}
    plain.add(columns_of(**fields), np.arange(100))
    with_losses.add(columns_of(**fields), np.arange(100), np.ones(100), random.random(100))
    assert len(dump_table(plain)) < most * 6000
    assert len(dump_table(with_losses)) < (most + 2.7) * 6000


@given(rows=events, place=st.integers(0, 10**6), flipped=st.integers(1, 255))
def test_damaged_bytes_are_refused_or_give_a_sound_table(rows, place, flipped):
    data = bytearray(dump_table(table_of(rows, 8)))
    with pytest.raises(ValueError, match=r"sketch|decode"):
        load_table(SketchTable(8), bytes(data[: place % len(data)]))
    data[place % len(data)] ^= flipped
    table = SketchTable(8)
    with suppress(ValueError):
        load_table(table, bytes(data))
    for sketch in table.sketches.values():
        Histogram(8, True).merge_dump(sketch.numbers.dump())


@given(samples=st.tuples(*[st.lists(st.integers(-9, 9), min_size=1, max_size=30)] * 2))
def test_ranges_and_gaps_are_exact_while_each_value_has_a_bin(samples):
    first, second = (table_of([(x, 1, 0) for x in xs], 64, 7).sketch("größe") for xs in samples)
    edges = [-np.inf, -2.5, 0.5, 3.5, np.inf]
    assert first.weights_between([-3, 0, 3.5]) == np.histogram(samples[0], edges)[0].tolist()
    with np.errstate(all="ignore"):  # its p-value is undefined for single values
        gap = ks_2samp(*samples, method="asymp").statistic
    assert first.largest_gap(second) == pytest.approx(gap)


def test_numbers_are_spread_evenly_inside_a_bin():
    sketch = table_of([(x, 1, 0) for x in (-1e9, 64, 65, 66, 68)], 2).sketch("größe")
    assert sketch.weights_between([0, 65, 67]) == [1, 1, 2, 1]
    assert sketch.largest_gap(SketchTable(2).sketch("empty")) is None
