"""The window rule keeps its budget, and hears what it should."""

import numpy as np
import pytest

from support.backgrounds import BACKGROUNDS, DAY, INCIDENT, RAMP, TIMES, delay, episodes, step

VOLUMES = pytest.mark.parametrize("events", [1000, 30_000_000])
DAILY = "Daily cycle of ±30%"


@VOLUMES
@pytest.mark.parametrize("background", [name for name in BACKGROUNDS if "wander" not in name])
def test_no_drift_is_quiet(background, events):
    assert sum(len(episodes(background, events=events, seed=seed)) for seed in range(4)) <= 1


@VOLUMES
def test_a_worsening_alerts_within_four_windows_and_an_improvement_never(events):
    assert delay("Independent", step(1.5), events=events) == 4
    assert episodes("Independent", step(0.5), events=events) == []


@VOLUMES
@pytest.mark.parametrize("background", ["Independent", DAILY, "AR(0.9) wander of 10%"])
def test_an_incident_in_the_baseline_does_not_deafen_it(background, events):
    assert delay(background, INCIDENT * step(2), events=events) <= 5


def test_two_incidents_are_left_out_and_bring_no_false_alarm():
    both = INCIDENT * np.where((TIMES >= 100) & (TIMES < 140), 3, 1)
    assert delay("Independent", both * step(2)) == 4
    assert episodes(DAILY, both) == []


@pytest.mark.parametrize(
    "cycle",
    [np.where(TIMES % DAY < 24, 3, 1), np.where(TIMES // DAY % 7 == 3, 1.5, 1)],
    ids=["every night", "one day a week"],
)
def test_a_cycle_is_not_taken_for_an_incident(cycle):
    assert episodes("Independent", cycle) == []


@VOLUMES
@pytest.mark.parametrize("change", [RAMP, step(1.25)], ids=["ramp", "step"])
def test_a_slight_rise_through_a_daily_cycle_is_one_alert(change, events):
    ((_, ended),) = episodes(DAILY, change, events=events)
    assert ended is None


def test_a_plain_episode_resolves_as_soon_as_it_is_over():
    ((opened, ended),) = episodes(DAILY, step(3, windows=2 * DAY + DAY // 2))
    assert opened == 4
    assert ended <= 2 * DAY + DAY // 2 + 24
