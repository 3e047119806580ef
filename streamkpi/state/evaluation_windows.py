"""Gives each record the window in which it counts for the rules, by its own partition's time."""

import numpy as np

from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config
from streamkpi.ingest.validation.predictions import Sorting
from streamkpi.metrics.inputs.columns import Mask
from streamkpi.rules.threshold import FATES
from streamkpi.state.clock import PartitionClock, are_credible
from streamkpi.state.panes import OVERALL, Changes, PaneKey, pane_in
from streamkpi.times import EARLIEST, NO_TIME, Times, now


def slots_of(config: Config, clock: PartitionClock, times: Times, *, is_replay: bool) -> Times:
    """Each record's own window, or the first that its partition had not passed by `grace`.

    A record without a time has the window that its partition had reached, or else NO_TIME.
    """
    reached = clock.before_each(times, config.window_length or 1, now())
    is_known = reached != NO_TIME
    reached = np.maximum(reached, EARLIEST)
    floors = np.where(times == NO_TIME, reached, reached - config.grace_length)
    if is_replay:
        floors[times != NO_TIME] = EARLIEST
    return np.where(
        is_known | (times != NO_TIME), config.start_of(np.maximum(times, floors)), NO_TIME
    )


def count_fates(config: Config, sorting: Sorting, slots: Times, changes: Changes) -> None:
    """For the share of rejects. Other models' records have no part in it."""
    placed = are_credible(slots, now())
    fates: dict[str, Mask] = {
        "usable": sorting.usable,
        REJECTED: ~(sorting.usable | sorting.filtered),
    }
    for fate, rows in fates.items():
        for start, count in zip(*np.unique(slots[rows & placed], return_counts=True), strict=True):
            key = PaneKey(int(start), OVERALL, OVERALL)
            pane = pane_in(changes.for_rules, key, config, OVERALL)
            pane.profile(FATES).add_categories({fate: int(count)})
