"""A rule for each of many features: they share their reading, and nothing that they conclude."""

from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from streamkpi.state.baselines import PINS, rule_owner
from streamkpi.state.components import FieldDistributions
from streamkpi.store.store import Store

FEATURES = [f"f{at}" for at in range(6)]
KEYS = {"task": "binary", "window": "1h", "features": FEATURES, "segments": ["country"]}
RULES = [{"name": name, "drift": name, "baseline": "12h"} for name in FEATURES]
HOURS = np.repeat(np.arange(24), np.tile([200, 200, 50], 8))


@pytest.fixture(scope="module")
def log():
    """From hour 16 on, every second feature is higher."""
    random, size = np.random.default_rng(0), len(HOURS)
    moved = {
        x: random.normal(at, 1, size) + at % 2 * (HOURS >= 16) for at, x in enumerate(FEATURES)
    }
    labels = {"y_true": random.integers(0, 2, size), "y_score": random.random(size)}
    countries = {"country": random.choice(["BR", "DE"], size)}
    return pd.DataFrame({"timestamp": 1_700_002_800 + HOURS * 3600} | labels | countries | moved)


def conclusions(result, name):
    found = result.to_dict()
    return [each for key in ("rules", "alerts") for each in found[key] if each["name"] == name]


def test_each_rule_concludes_what_it_does_alone(log):
    unlike = [{"min_count": 100}, {"baseline": "14h"}, {"by": "country"}, {"tolerance": 0.3}]
    rules = RULES + [RULES[1] | {"name": f"other {at}"} | x for at, x in enumerate(unlike)]
    together = report(log, alerts=rules, **KEYS)
    firing = {alert["name"] for alert in together.to_dict()["alerts"]}
    assert firing == {rule["name"] for rule in rules} - {"f0", "f2", "f4"}
    for rule in rules:
        alone = report(log, alerts=[rule], **KEYS)
        assert conclusions(together, rule["name"]) == conclusions(alone, rule["name"])


def test_more_rules_read_no_more_panes(log, monkeypatch):
    loads, load = [], FieldDistributions.load

    def counted(*arguments):
        loads[-1] += 1
        load(*arguments)

    monkeypatch.setattr(FieldDistributions, "load", counted)
    for rules in (RULES[:1], RULES[::2]):
        loads.append(0)
        report(log, alerts=rules, **KEYS)
    assert loads[0] == loads[1] > 0


@pytest.mark.parametrize("late_hour", [3, 12])
def test_rules_that_learn_again_from_late_records_still_share_one_baseline(log, late_hour):
    is_late = (late_hour == HOURS) & (log.country == "BR")
    with Monitor(instance="", alerts=RULES, **KEYS) as monitor:
        for hour in range(24):
            monitor.consume(log[(hour == HOURS) & ~is_late])
            monitor.query(since="1h")
            if hour == 15:
                monitor.consume(log[is_late])
    with closing(Store(monitor.config, writing=False)) as store:
        pins = store.state.read(PINS)
    assert len({pins[rule_owner(name)].id for name in FEATURES}) == 1
    in_order = report(log, alerts=RULES, **KEYS)
    assert monitor.query().to_dict()["alerts"] == in_order.to_dict()["alerts"] != []
