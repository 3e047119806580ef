"""Notes when each custom metric's definition came into force."""

from streamkpi.config.schema import Config
from streamkpi.state.checkpoint import MapState
from streamkpi.store.pane_table import PaneTable
from streamkpi.store.state_table import StateTable
from streamkpi.store.thresholds import last_read

# By key: the time of the latest prediction that was read before it, or else NO_TIME.
DEFINED_AFTER: MapState[int] = MapState("custom metric", int)


def save_definitions(config: Config, state: StateTable, panes: PaneTable) -> None:
    stored, keys = state.read(DEFINED_AFTER).keys(), {metric.key for metric in config.metrics}
    if stored != keys:
        added = dict.fromkeys(keys - stored, last_read(state, panes))
        state.write(DEFINED_AFTER, dict.fromkeys(stored - keys) | added)
