"""Gives a new custom metric all the labels of the windows that still take labels."""

from streamkpi.join.pending import PendingWindows
from streamkpi.state.checkpoint import Delta, MapState, ValueState
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME

_AGGREGATED = ValueState(MapState[list[str]]("join custom metrics", list[str]), "keys", [])


def aggregate_afresh(store: Store) -> None:
    """Call it before the join is restored.

    Otherwise such a window's figure would depend on which matches happened to be in panes already.
    """
    keys = sorted(metric.key for metric in store.config.metrics if metric.reads_labels)
    if keys == (before := store.state.get(_AGGREGATED)):
        return
    delta, pending = Delta(), PendingWindows(store.blobs, store.config)
    for window in pending.of_predictions() if set(keys) - set(before) else ():
        if window.aggregated:
            delta.discard_provisional(window.start)
            window.aggregated = 0
            pending.changed(window)
    pending.stage(delta.blobs)
    delta.set(_AGGREGATED, keys)
    store.save(delta, NO_TIME, lambda *_: Delta())
