"""Shares and distances agree with those of the raw values, however coarse a sketch has become."""

import msgspec
import numpy as np
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import ks_2samp

from streamkpi import report
from streamkpi.accumulators.sketch import FieldSketch
from streamkpi.alerts.fields.binning import Binning
from streamkpi.alerts.fields.distances import DistanceMeter
from streamkpi.alerts.fields.sample import Census, FieldSample
from streamkpi.analysis.sketch import DISTRIBUTION_BINS
from support.alerts import judged, spans, with_error_rates


def mixed(share, common, rest):
    def draw(random, size):
        return np.where(random.random(size) < share, common(random, size), rest(random, size))

    return draw


def amounts(random, size):
    return random.lognormal(2.5, 1, size)


def wide(random, size):
    return random.normal(40, 60, size)


def counts(random, size):
    return 37.0 + random.poisson(5, size)


def tenths(random, size):
    return random.normal(4, 1, size).round(1)


def with_common(value, share=0.3):
    return mixed(share, lambda *_: value, amounts)


STEADY = {
    "amounts": amounts,
    "zeros": with_common(0, 0.9),
    "a cap": lambda random, size: np.minimum(amounts(random, size), 29.99),
    "a whole default": with_common(10),
    "a negative default": mixed(0.3, lambda *_: -10, wide),
    "a price": with_common(9.99),
    "a rarer price": with_common(12.3, 0.04),
    "counts and noise": mixed(0.7, counts, wide),
    "tenths and amounts": mixed(0.7, tenths, amounts),
    "a few outliers": mixed(0.999, counts, lambda random, size: 1e9 * wide(random, size)),
}
CHANGED = {
    "counts gain noise": (counts, mixed(0.46, counts, wide)),
    "counts turn to noise": (counts, wide),
    "tenths gain noise": (tenths, mixed(0.46, tenths, amounts)),
    "tenths turn to noise": (tenths, amounts),
    "negative counts gain noise": (
        lambda *given: -counts(*given),
        lambda *given: -mixed(0.46, counts, wide)(*given),
    ),
    "years gain noise": (
        lambda *given: 1980 + counts(*given),
        mixed(0.8, lambda *given: 1980 + counts(*given), lambda *given: 50 * wide(*given)),
    ),
    "a price grows rarer": (with_common(9.99), with_common(9.99, 0.1)),
    "a price vanishes": (with_common(9.99), amounts),
    "a price comes in float32": (with_common(9.99), with_common(float(np.float32(9.99)))),
}
CASES = {name: (draw, draw) for name, draw in STEADY.items()} | CHANGED
SIZES = [(1500, 60_000), (60_000, 1500), (60_000, 6000), (6000, 60_000)]


def sketch_of(values, bins=DISTRIBUTION_BINS):
    sketch = FieldSketch(bins)
    sketch.numbers.add(np.asarray(values, np.float64))
    return sketch


def drawn(case, sizes):
    random = np.random.default_rng(0)
    return [draw(random, size) for draw, size in zip(CASES[case], sizes, strict=True)]


def shares_between(cuts, values):
    return np.bincount(np.searchsorted(cuts, values), minlength=len(cuts) + 1) / len(values)


def exact_distances(cuts, before, after):
    old, new = shares_between(cuts, before), shares_between(cuts, after)
    p, q = np.maximum(old, 1e-4), np.maximum(new, 1e-4)
    return {
        "psi": (q - p) @ np.log(q / p),
        "ks": ks_2samp(np.float32(before), np.float32(after), method="asymp").statistic,
        "js": jensenshannon(old, new, base=2),
    }


def binning_of(values):
    return Binning.of(Census(sketch_of(values), None, has_decisions=False))


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("case", CASES)
def test_distances_are_those_of_the_raw_values(case, sizes):
    before, after = drawn(case, sizes)
    meter = DistanceMeter(sketch_of(before))
    exact = exact_distances(meter._cuts, before, after)
    assert meter.distances(sketch_of(after)) == pytest.approx(exact, rel=0.03, abs=0.004)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("case", CASES)
def test_a_rule_reads_the_shares_of_the_raw_values(case, sizes):
    before, after = drawn(case, sizes)
    binning = msgspec.msgpack.decode(msgspec.msgpack.encode(binning_of(before)), type=Binning)
    exact = binning.read(FieldSample(sketch_of(after, len(after))))[1]  # each value has a bin
    # Several years share a bin, so each one's part has the baseline's sampling error.
    error = 0.015 if case == "years gain noise" else 0.003
    assert binning.read(FieldSample(sketch_of(after)))[1] == pytest.approx(exact, abs=error)


def test_bins_that_format_1_stored_keep_a_common_value():
    after = drawn("a price", SIZES[0])[1]
    cuts = [5.0, float(np.nextafter(9.99, 0)), 9.99, 20.0]
    binning = msgspec.msgpack.decode(msgspec.msgpack.encode([cuts, [], [2], 1]), type=Binning)
    shares = binning.read(FieldSample(sketch_of(after)))[1]
    assert shares[:5] == pytest.approx(shares_between(cuts, after), abs=0.001)


def log_of(draws, per_hour):
    log, random = with_error_rates([0.1] * len(draws), per_hour), np.random.default_rng(1)
    return log.assign(x=np.concatenate([draw(random, per_hour) for draw in draws]))


@pytest.mark.parametrize("case", ["a price", "a whole default", "counts and noise"])
@pytest.mark.parametrize("rows", [1500, 20_000])
def test_windows_coarser_than_the_reference_page_only_for_a_change(case, rows):
    rules = (
        {"name": "drift", "drift": "x"},
        {"name": "psi", "metric": "psi", "field": "x", "above": 0.2},
    )
    reference = log_of([STEADY[case]], rows).drop(columns=["id", "timestamp"])
    log = log_of([STEADY[case]] * 10 + [amounts] * 6, 12_000)
    result = judged(log, *rules, features=["x"], reference=reference)
    opened = {name: hour for name, hour, _ in spans(result)}
    assert opened.keys() == {"drift", "psi"}
    assert all(10 < hour <= 16 for hour in opened.values())


def test_a_report_gives_the_distances_of_a_range_that_is_partly_noise():
    reference = log_of([counts], 5000).drop(columns=["id", "timestamp"])
    log = log_of([counts] * 5 + [wide] * 6, 1000)
    rows = report(log, window="1h", features=["x"], reference=reference).to_dict()["drift"]
    row = next(row for row in rows if row["field"] == "x")
    exact = exact_distances(DistanceMeter(sketch_of(reference.x))._cuts, reference.x, log.x)
    assert {name: row[name] for name in exact} == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(("value", "pages"), [(9.99, False), (12.3, True)])
def test_a_common_value_of_a_coarse_reference_may_fill_windows(value, pages):
    reference = log_of([with_common(9.99, 0.6)], 50_000).drop(columns=["id", "timestamp"])
    log = log_of([lambda _, size: np.full(size, value)] * 12, 20)
    result = judged(log, {"name": "quality", "quality": "x"}, features=["x"], reference=reference)
    assert bool(spans(result)) == pages
