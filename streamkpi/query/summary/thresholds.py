"""The changes of threshold that bear on a range."""

from streamkpi.config.format_options import zone_named
from streamkpi.metrics.base import Figures
from streamkpi.state.windows import Window
from streamkpi.store.store import Store
from streamkpi.store.thresholds import THRESHOLD_CHANGES
from streamkpi.times import format_time, in_words

_MOST_NOTED = 3


def threshold_figures(store: Store, span: Window) -> tuple[Figures, list[str]]:
    """With their notes. A change after the range shows that an older threshold judged it."""
    changes = [each for each in store.state.get(THRESHOLD_CHANGES) if each.time >= span.start]
    listed = [{"time": format_time(x.time), "from": x.before, "to": x.after} for x in changes]
    zone, notes = zone_named(store.config.shown_zone), []
    if changes:
        steps = ", then ".join(
            f"from {each.before} to {each.after} after {in_words(each.time, zone)}"
            for each in changes[-_MOST_NOTED:]
        )
        times = f"{len(changes):,} times, lately " if len(changes) > _MOST_NOTED else ""
        notes.append(
            f"The threshold changed {times}{steps}. Each prediction is judged by the threshold in "
            "force when it was read."
        )
    if (configured := store.unapplied_threshold) is not None:
        notes.append(
            f"The configured threshold, {configured}, applies once a monitor starts with it. "
            f"Until then {store.config.new_metrics(bins=2).settings['threshold']} is in force."
        )
    return {"threshold_changes": listed} if listed else {}, notes
