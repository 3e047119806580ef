"""Puts a changed threshold in force, and tells a reader which one is."""

import logging

from msgspec.structs import replace

from streamkpi.config.schema import Config
from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.state.clock import StreamClock
from streamkpi.state.progress import HEALTH
from streamkpi.state.thresholds import ThresholdChange
from streamkpi.store.pane_table import PaneTable
from streamkpi.store.settings import THRESHOLD, threshold_of
from streamkpi.store.state_table import StateTable
from streamkpi.times import END_OF_TIME, NO_TIME

THRESHOLD_CHANGES: ValueState[list[ThresholdChange]] = ValueState(
    MapState("threshold", list[ThresholdChange]), "changes", []
)

log = logging.getLogger("streamkpi")


def with_stored_threshold(config: Config, state: StateTable) -> Config:
    """For a reader, whose configuration may have a threshold that is not in force yet."""
    stored, own = state.get(THRESHOLD), threshold_of(config)
    return config if None in (stored, own) or stored == own else replace(config, threshold=stored)


def save_threshold(config: Config, state: StateTable, panes: PaneTable, store: object) -> None:
    before, after = state.get(THRESHOLD), threshold_of(config)
    if before is None or after is None or before == after:
        return
    state.write(THRESHOLD.map, {THRESHOLD.key: after})
    if (time := last_read(state, panes)) == NO_TIME:
        return
    log.warning(
        "threshold has changed from %s to %s. What %s has read keeps its decisions, and the rules "
        "keep the baselines that they have learnt: `streamkpi rebaseline` starts new ones.",
        *(before, after, store),
    )
    changes, predictions = list(state.get(THRESHOLD_CHANGES)), state.get(HEALTH).predictions
    if changes and changes[-1].predictions == predictions:  # that threshold was never used
        before = changes.pop().before
    if before != after:
        changes.append(ThresholdChange(time, before, after, predictions))
    state.write(THRESHOLD_CHANGES.map, {THRESHOLD_CHANGES.key: changes})


def last_read(state: StateTable, panes: PaneTable) -> int:
    """The time of the latest prediction, ignoring strays. NO_TIME if there has been none."""
    if (time := state.get(HEALTH).last_event) is not None:
        return time
    if not (starts := panes.latest_starts(1, END_OF_TIME)):
        return NO_TIME
    horizon = StreamClock.restore(state).horizon()
    return starts[0] if horizon == NO_TIME else horizon
