"""The merge laws, which every component of a pane obeys."""

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi.accumulators.histogram import Histogram
from streamkpi.accumulators.sketch import FieldSketch, SketchTable
from streamkpi.analysis.fields import MOST_CATEGORIES, OTHER
from streamkpi.config.validation import make_config
from streamkpi.connectors.memory import RecordSource
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import ReadRequest
from streamkpi.ingest.validation.predictions import PredictionValidator
from streamkpi.state.aggregation import aggregate
from streamkpi.state.components import COMPONENTS
from streamkpi.state.panes import PaneKind, PaneSchema
from streamkpi.state.samples.component import CHANCE, COPIES, KEY, EventSample, weighted
from streamkpi.state.windows import OVERALL
from support.compare import assert_close

CONFIG = make_config(
    {
        "window": "1h",
        "features": ["amount"],
        "examples": 6,
        "fields": {"weight": "weight", "challenger": "other"},
        "alerts": [{"name": "loss", "drift": "loss", "loss": "log_loss"}],
        "metrics": [{"name": "gain", "sum": "amount * (y_true - y_pred)"}],
    }
)
SCHEMA = PaneSchema(CONFIG)
NAMES = [
    *("metrics", "weights", "scores", "comparison other"),
    *("distributions", "losses error", "losses log_loss", "sample"),
    *("custom", *SCHEMA.feature_values()),
]

scores = st.integers(0, 40).map(lambda n: n / 40)
records = st.lists(
    st.fixed_dictionaries(
        {
            "timestamp": st.just(1_700_000_000),
            "y_true": st.sampled_from([0, 1, 1, None]),
            "y_score": scores,
            "other": st.none() | scores,
            "weight": st.sampled_from([0, 0.25, 1, 3]),
            "amount": st.sampled_from([None, "gold", "silver", -2.5, 0, 7, 1e6]),
        }
    ),
    max_size=15,
)


def pane_of(rows):
    panes, validator = {}, PredictionValidator(CONFIG)
    for batch in filter(None, decoded(RecordSource(rows), ReadRequest(CONFIG, {}))):
        aggregate(panes, SCHEMA, validator.validate(batch).events, PaneKind.FINAL)
    assert {key.slice for key in panes} <= {OVERALL}
    return next(iter(panes.values()), SCHEMA.new_pane())


def merged(*panes):
    total = SCHEMA.new_pane()
    for pane in panes:
        total.merge(pane)
    return total


def reading(value):
    """All that a component holds, as plain values."""
    if isinstance(value, Histogram):
        return value.bins().tolist()
    if isinstance(value, FieldSketch):
        return [reading(value.numbers), value.categories]
    if isinstance(value, SketchTable):
        return {field: reading(sketch) for field, sketch in value.sketches.items()}
    if isinstance(value, EventSample):
        table = weighted([value])
        return [table[name].tolist() for name in (KEY, COPIES, CHANCE)] if table else []
    if hasattr(value, "result"):
        return value.result()
    if type(value) in COMPONENTS.values():
        return {name: reading(x) for name, x in vars(value).items() if not name.startswith("_")}
    return value


def assert_same(first, second):
    assert_close(*({name: reading(x.component(name)) for name in NAMES} for x in (first, second)))


def test_the_laws_cover_every_component():
    row = {"timestamp": 1_700_000_000, "y_true": 1, "y_score": 0.2, "other": 0.4, "weight": 2}
    pane = pane_of([row | {"amount": -3}])
    assert set(pane.components) == set(NAMES)
    assert set(map(type, pane.components.values())) == set(COMPONENTS.values())
    for name in NAMES:  # so that `reading` can tell states apart
        with pytest.raises(AssertionError):
            assert_close(*(reading(each.component(name)) for each in (pane, merged(pane, pane))))


@given(rows=records)
def test_an_empty_state_changes_nothing(rows):
    empty = SCHEMA.new_pane()
    for name in NAMES:
        empty.component(name)
    assert_same(merged(empty, pane_of(rows), empty), pane_of(rows))


@given(first=records, second=records)
def test_splitting_the_stream_or_swapping_its_halves_changes_nothing(first, second):
    whole = pane_of(first + second)
    assert_same(merged(pane_of(first), pane_of(second)), whole)
    assert_same(merged(pane_of(second), pane_of(first)), whole)


@given(parts=st.tuples(records, records, records))
def test_merging_is_associative_and_leaves_the_other_as_it_was(parts):
    first, second, third = map(pane_of, parts)
    assert_same(merged(merged(first, second), third), merged(first, merged(second, third)))
    assert_same(second, pane_of(parts[1]))


@given(first=records, second=records)
def test_loading_a_dump_is_merging(first, second):
    pane = pane_of(first)
    for name, component in pane_of(second).components.items():
        pane.component(name).load(component.dump(), component.VERSION)
    assert_same(pane, pane_of(first + second))


@given(seed=st.integers(0, 1000), cuts=st.lists(st.integers(0, 3000), max_size=3))
def test_past_its_limits_a_sketch_keeps_its_totals_and_its_heavy_categories(seed, cuts):
    random = np.random.default_rng(seed)
    numbers, weights = random.normal(size=3000), random.integers(1, 4, 3000).astype(float)
    names = [f"rare {at}" if at % 2 else "common" for at in range(3000)]
    whole, total = FieldSketch(64), FieldSketch(64)
    whole.numbers.add(numbers, weights, 2 * weights)
    for rows in np.split(np.arange(3000), sorted(cuts)):
        part = FieldSketch(64)
        part.numbers.add(numbers[rows], weights[rows], 2 * weights[rows])
        part.add_categories((names[row], (1, 2)) for row in rows)
        total.load(msgspec.msgpack.decode(msgspec.msgpack.encode(part.dump())))
    assert np.array_equal(total.numbers.bins(), whole.numbers.bins())
    assert (len(total.categories), total.categories["common"]) == (
        MOST_CATEGORIES + 1,
        (1500, 3000),
    )
    assert np.sum(list(total.categories.values()), axis=0).tolist() == [3000, 6000]
    assert total.weight_of(OTHER) == 1500 - (MOST_CATEGORIES - 1)
