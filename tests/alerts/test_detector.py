"""The per-event detector: its arithmetic, its budget, its inputs, its state, and River."""

import bisect
import copy
import doctest
import math
import pickle
import re
import sys
from decimal import Decimal
from fractions import Fraction
from itertools import pairwise
from statistics import NormalDist, median

import numpy as np
import pytest
from river import drift, forest, naive_bayes

from streamkpi import BinaryMetrics, DriftDetector, InvalidEvent
from streamkpi.metrics import envelope

KINDS = ["errors", "losses", "scores"]
NUMERIC = KINDS[1:]
NORMAL = NormalDist()


def alarms(detector, values):
    found = []
    for at, value in enumerate(np.asarray(values).tolist()):
        detector.update(value)
        if detector.drift_detected:
            found.append(at)
    return found


def rising(kind, *lengths, seed=0):
    """A stream that steps up after each length. Its numbers have ties, and both signs."""
    generator = np.random.default_rng(seed)
    steps = np.repeat(np.arange(len(lengths)), lengths)
    if kind == "errors":
        return (generator.random(len(steps)) < 0.1 * 2**steps).tolist()
    return generator.normal(steps / 2).round(1).tolist()


def split_mix(state):
    while True:
        bits = state = (state + 0x9E3779B97F4A7C15) % 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        yield bits ^ bits >> 31


class PlainRanks:
    PLACES = (1, 3, *(round(1024 * NORMAL.cdf(z / 5)) for z in range(-13, 14)), 1021, 1023)

    def __init__(self):
        self.sample, self.counts = [], [b - a for a, b in pairwise([0, *self.PLACES, 1024])]

    def rank(self, value, within):
        if len(self.sample) < 1023:
            bisect.insort(self.sample, value)
            return (bisect.bisect_left(self.sample, value) + within) / len(self.sample)
        at = sum(self.sample[place - 1] < value for place in self.PLACES)
        below, own, total = sum(self.counts[:at]), self.counts[at], sum(self.counts)
        self.counts[at] += 1
        if own > total / 6:
            self.__init__()
        return (below + within * own) / total


def plain_wealth(kind, values, every, seed):
    """The method as the manual gives it. Yields the alarm and the bets' wealth after each event."""
    cuts = [0, *(NORMAL.cdf(z / 4) for z in range(-12, 13)), 1]
    levels = [NORMAL.inv_cdf((low + high) / 2) for low, high in pairwise(cuts)]
    signs = [lambda z: z, lambda z: -math.log(1 - NORMAL.cdf(z))]
    if kind == "scores":
        signs[1:] = [lambda z: -z, lambda z: (z * z - 1) / 2**0.5, lambda z: (1 - z * z) / 2**0.5]
    bets = []
    for sign in signs:
        for tilt in (0.05, 0.1, 0.2, 0.4, 0.8, 1.6):
            raw = [math.exp(tilt * sign(z)) for z in levels]
            mean = sum(pay * (b - a) for pay, (a, b) in zip(raw, pairwise(cuts), strict=True))
            bets.append([pay / mean for pay in raw])
    random, alarm = split_mix(seed), True
    for value in values:
        if alarm:
            ranks, seen, events, errors = PlainRanks(), set(), 0, 0
            wealth = [0] * (6 if kind == "errors" else len(bets))
        if kind == "errors":
            rate = (errors + 1) / (events + 2)
            payouts = [r**value / (1 + rate * (r - 1)) for r in (1.1, 1.2, 1.45, 2, 4, 16)]
            events, errors = events + 1, errors + value
        else:
            tiebreak, within = divmod(next(random), 2**32)
            cell = bisect.bisect(cuts, ranks.rank((value, tiebreak), within / 2**32)) - 1
            payouts = [bet[cell] for bet in bets]
        seen.add(value)
        if len(seen) > 1:
            wealth = [(held + 1 / every) * pay for held, pay in zip(wealth, payouts, strict=True)]
        alarm = sum(wealth) >= len(wealth) and (kind != "errors" or value == 1)
        yield alarm, [0] * len(wealth) if alarm else wealth


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernel_agrees_with_plain_python(kind):
    values = rising(kind, 2500, 2000, 2000)
    if kind == "losses":  # a fall, which crowds the lowest bin
        values += [value - 10 for value in rising(kind, 2000, 500)]
    detector, found, wealth = DriftDetector(kind, 50_000, seed=7), [], []
    for value in values:
        detector.update(value)
        found.append(detector.drift_detected)
        wealth.append(detector._wealth())
    expected, expected_wealth = zip(*plain_wealth(kind, values, 50_000, seed=7), strict=True)
    assert found == list(expected)
    assert sum(found) >= 2
    np.testing.assert_allclose(wealth, expected_wealth, rtol=1e-9)


STEADY = {
    "Pareto": lambda generator, count: generator.pareto(0.5, count),
    "mostly zero": lambda generator, count: generator.poisson(0.05, count),
    "three values": lambda generator, count: generator.choice([-1.0, -0.0, 0.0, 1.0], count),
    "every size": lambda generator, count: 10 ** generator.uniform(-300, 290, count),
}


@pytest.mark.parametrize("kind", NUMERIC)
@pytest.mark.parametrize("shape", STEADY)
def test_false_alarms_keep_to_the_budget_whatever_the_distribution(kind, shape):
    values = STEADY[shape](np.random.default_rng(1), 1_000_000)
    assert 40 < len(alarms(DriftDetector(kind, 10_000), values)) <= 100


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.1, 0.3, 0.9])
def test_false_alarms_keep_to_the_budget_whatever_the_error_rate(rate):
    values = np.random.default_rng(1).random(2_000_000) < rate
    assert 30 < len(alarms(DriftDetector("errors", 20_000), values)) <= 150


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_stream_raises_no_alarm_until_it_changes(kind, value):
    detector = DriftDetector(kind, 1000)
    assert alarms(detector, [value] * 50_000) == []
    if value == 0 or kind == "scores":
        assert alarms(detector, [1 - value] * 10)


def test_right_answers_never_raise_an_alarm():
    assert alarms(DriftDetector("errors", 1000), [0, 1] + [0] * 50_000) == []


@pytest.mark.parametrize(("old", "new"), [(0.1, 0.15), (0.1, 0.2), (0.01, 0.02)])
def test_a_rise_in_errors_is_found_sooner_than_by_adwin(old, new):
    generator, rates = np.random.default_rng(2), np.repeat([old, new], [10_000, 6000])
    streams = [generator.random(len(rates)) < rates for _ in range(60)]
    ours, adwin = (
        median(
            min((at for at in alarms(make(), values) if at >= 10_000), default=math.inf)
            for values in streams
        )
        for make in (DriftDetector, drift.ADWIN)
    )
    assert ours < adwin


@pytest.mark.parametrize("kind", NUMERIC)
@pytest.mark.parametrize(
    "scale",
    [
        lambda z: 1e9 + z,
        lambda z: z - 1000,
        lambda z: 1 - 1e-9 * np.exp(-z),
        lambda z: 1e-300 * np.exp(z),
        lambda z: 1e289 * z,
    ],
)
def test_only_the_order_of_the_values_matters(kind, scale):
    values = np.array(rising(kind, 3000, 1000))
    (alarm,) = alarms(DriftDetector(kind), values)
    assert 3000 < alarm < 3200
    assert alarms(DriftDetector(kind), scale(values)) == [alarm]


@pytest.mark.parametrize(("mean", "spread"), [(-0.5, 1), (0, 0.6), (0, 1.5)])
def test_scores_are_watched_both_ways(mean, spread):
    generator = np.random.default_rng(3)
    values = [*generator.normal(size=3000), *generator.normal(mean, spread, 1000)]
    (alarm,) = alarms(DriftDetector("scores"), values)
    assert 3000 < alarm < 3200


@pytest.mark.parametrize("kind", ["errors", "losses"])
def test_an_improvement_is_no_alarm(kind):
    assert alarms(DriftDetector(kind), rising(kind, 3000, 3000, 3000)[::-1]) == []


def test_a_rise_is_found_after_losses_have_fallen_below_all_the_early_ones():
    values = np.random.default_rng(4).normal(np.repeat([100, 10, 11], [2000, 4000, 500]))
    (alarm,) = alarms(DriftDetector("losses"), values)
    assert 6000 < alarm < 6100


@pytest.mark.parametrize("kind", KINDS)
def test_a_warning_leads_up_to_the_alarm_and_is_off_on_it(kind):
    leads = []
    for seed in range(20):
        detector, lead = DriftDetector(kind), 0
        for value in rising(kind, 3000, 2000, seed=seed):
            detector.update(value)
            if detector.drift_detected:
                break
            lead = lead + 1 if detector.warning_detected else 0
        assert detector.drift_detected is True
        assert detector.warning_detected is False
        leads.append(lead)
        detector.update(value)
        assert not detector.drift_detected
    assert min(leads) > 0
    assert median(leads) > 30


@pytest.mark.parametrize(
    ("kind", "rate"), [("errors", 0.001), ("errors", 0.3), ("losses", 0.5), ("scores", 0.5)]
)
def test_warnings_are_rare_on_a_steady_stream(kind, rate):
    detector, warnings = DriftDetector(kind), 0
    for value in (np.random.default_rng(5).random(1_000_000) < rate).tolist():
        detector.update(value)
        warnings += detector.warning_detected
    assert warnings < 30_000


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "number", [int, float, np.bool_, np.uint8, np.int64, np.float32, np.longdouble, Decimal]
)
def test_every_type_of_number_means_the_same(kind, number):
    plain, typed = DriftDetector(kind), DriftDetector(kind)
    for value in rising("errors", 200):
        plain.update(value)
        typed.update(x=number(value))
    assert pickle.dumps(typed) == pickle.dumps(plain)


NEVER_VALID = [math.nan, -math.inf, np.array([1]), 1e291, None, "1", b"1", [1], 1j]


@pytest.mark.parametrize(
    ("kind", "value"),
    [(kind, value) for kind in KINDS for value in NEVER_VALID]
    + [("errors", value) for value in (2, -1, 0.5, 5e-324, np.int8(2), Fraction(1, 2))],
)
def test_an_invalid_value_is_named_and_changes_nothing(kind, value):
    detector = DriftDetector(kind)
    for valid in rising(kind, 1500, 2000):
        detector.update(valid)
        if detector.warning_detected:
            break
    before = pickle.dumps(detector)
    with pytest.raises(InvalidEvent, match=f"x must be .*, got {re.escape(repr(value))}"):
        detector.update(value)
    assert pickle.dumps(detector) == before
    assert detector.warning_detected


@pytest.mark.parametrize("kind", KINDS)
def test_numpys_nan_is_invalid_too(kind):
    with pytest.raises(InvalidEvent, match="x must be a finite number, got nan"):
        DriftDetector(kind).update(np.float32("nan"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"kind": "loss"}, "kind cannot be 'loss': did you mean 'losses'"),
        ({"kind": None}, "choose from errors, losses, scores"),
        *(
            ({"false_alarm_every": every}, f"false_alarm_every must be .*, got {every!r}")
            for every in (0.002, True, "30d", math.nan, math.inf)
        ),
        *(
            ({"seed": seed}, f"seed must be .*, got {seed}")
            for seed in (-1, 2**64, 0.5, None, True)
        ),
    ],
)
def test_a_wrong_argument_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        DriftDetector(**arguments)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("cut", [0, 500, 1023, 3030])
@pytest.mark.parametrize(
    "duplicate",
    [
        copy.copy,
        copy.deepcopy,
        lambda detector: pickle.loads(pickle.dumps(detector)),
        lambda detector: detector.clone(include_attributes=True),
    ],
)
def test_a_copy_resumes_exactly(kind, cut, duplicate):
    values, detector = rising(kind, 3000, 2000, 2000), DriftDetector(kind, 1e5, np.int64(3))
    alarms(detector, values[:cut])
    twin = duplicate(detector)
    assert alarms(detector, values[cut:]) == alarms(twin, values[cut:]) != []
    assert pickle.dumps(twin) == pickle.dumps(detector)


def test_the_state_does_not_grow():
    detector = DriftDetector("losses")
    size = len(pickle.dumps(detector))
    alarms(detector, STEADY["every size"](np.random.default_rng(6), 50_000))
    assert len(pickle.dumps(detector)) == size < 20_000


def test_a_damaged_or_foreign_state_is_refused():
    state = DriftDetector("scores").__getstate__()
    for data, message in [
        (state[:200] + bytes([state[200] ^ 1]) + state[201:], "checksum"),
        (state[:4] + b"\x63" + state[5:], "format 99"),
        (envelope.seal(envelope.unseal(state)._replace(histogram=b"")), "wrong length"),
        (BinaryMetrics().to_bytes(), "not a drift detector's"),
    ]:
        with pytest.raises(ValueError, match=message):
            DriftDetector().__setstate__(data)


def flipping(before, after):
    """Examples whose rule is reversed part of the way through, with 5% of the labels wrong."""
    generator = np.random.default_rng(7)
    for at in range(before + after):
        feature = generator.normal()
        yield {"x": feature}, (feature > 0) ^ (at >= before) ^ (generator.random() < 0.05)


def late_accuracy(model, before, after):
    hits = []
    for features, label in flipping(before, after):
        hits.append(model.predict_one(features) == label)
        model.learn_one(features, label)
    return np.mean(hits[-after // 2 :])


@pytest.mark.parametrize("in_background", [True, False])
def test_rivers_retraining_classifier_recovers(in_background):
    first = naive_bayes.GaussianNB()
    model = drift.DriftRetrainingClassifier(first, DriftDetector(), in_background)
    assert late_accuracy(model, 2000, 600) > 0.85
    assert model.model is not first
    assert late_accuracy(naive_bayes.GaussianNB(), 2000, 600) < 0.2


def test_rivers_clone_has_a_fresh_detector_of_its_own():
    detector = DriftDetector(false_alarm_every=5000, seed=2)
    fresh = pickle.dumps(detector)
    model = drift.DriftRetrainingClassifier(naive_bayes.GaussianNB(), detector)
    late_accuracy(model, 100, 2)
    assert pickle.dumps(model.clone().drift_detector) == fresh != pickle.dumps(detector)
    assert model.clone({"drift_detector": (DriftDetector, {"seed": 9})}).drift_detector.seed == 9
    assert "DriftDetector(kind='errors', false_alarm_every=5000, seed=2)" in repr(model)
    with pytest.raises(ValueError, match="other arguments"):
        detector.clone({"seed": 9}, include_attributes=True)


def test_rivers_forest_replaces_its_trees():
    model = forest.ARFClassifier(
        n_models=3,
        drift_detector=DriftDetector(),
        warning_detector=DriftDetector(false_alarm_every=10_000),
        seed=0,
    )
    assert late_accuracy(model, 1000, 400) > 0.85
    assert model.n_warnings_detected() >= model.n_drifts_detected() == 3


def test_docstring_example():
    failed, attempted = doctest.testmod(sys.modules[DriftDetector.__module__])
    assert attempted
    assert not failed
