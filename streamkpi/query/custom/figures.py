"""A summary's definitions of its custom metrics, and its notes on what they leave out."""

from collections.abc import Iterator

from streamkpi.config.custom_metrics import CustomMetric, field_operands
from streamkpi.config.expressions import operands_in
from streamkpi.config.format_options import zone_named
from streamkpi.config.schema import Config
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures, finite
from streamkpi.state.custom.evaluation import side_key
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Window
from streamkpi.store.custom_metrics import DEFINED_AFTER
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, format_time, in_words


def custom_figures(store: Store, span: Window, total: Pane) -> tuple[Figures, list[str]]:
    """With their notes. `total` is the merge of the span."""
    if not (metrics := store.config.metrics):
        return {}, []
    times, zone = store.state.read(DEFINED_AFTER), zone_named(store.config.shown_zone)
    listed, notes = [], []
    for metric in metrics:
        time, uncovered = times.get(metric.key), total.uncovered(metric)
        since = None if time in (None, NO_TIME) else format_time(time)
        listed.append(metric.definition() | {"since": since})
        if time is None:
            notes.append(f"{metric.name} is new or changed, and no monitor has run with it yet.")
        elif uncovered or (since and time >= span.start):
            when = f" after {in_words(time, zone)}" if since else ""
            covers = (
                f"It covers the time from then on, and leaves out {counted(uncovered, 'event')} "
                "read before."
                if uncovered
                else "It covers all of these events."
            )
            notes.append(f"{metric.name} was added or changed{when}. {covers}")
        notes += _left_out(metric, total.custom_sums(metric.key).left_out)
    return {"custom_metrics": listed}, notes


def add_to_sides(config: Config, pane: Pane, comparison: Figures) -> Figures:
    """Gives each model of a comparison its custom metrics, from the pane of the same events."""
    for side in ("baseline", "candidate"):
        for metric in config.metrics:
            sums = pane.custom_sums(side_key(metric, side, config.fields.challenger or ""))
            comparison[side]["metrics"][metric.name] = finite(sums.value_of(metric))
    return comparison


def comparison_notes(config: Config, pane: Pane, events: int) -> Iterator[str]:
    for metric in config.metrics:
        sums = pane.custom_sums(side_key(metric, "baseline", config.fields.challenger or ""))
        if sums.events < events:
            yield (
                f"For both models, {metric.name} covers {sums.events:,} of the "
                f"{counted(events, 'event')}."
            )


def _left_out(metric: CustomMetric, count: int) -> Iterator[str]:
    if count:
        names = [x.name for x in field_operands([metric])]
        names += (x.name for x in operands_in(metric.tree) if x.is_role and x.name == "y_score")
        lacks = " or ".join(map(shown, dict.fromkeys(names)))
        why = f"a usable {lacks}, or a finite result" if lacks else "a finite result"
        yield f"{metric.name} leaves out {counted(count, 'event')} without {why}."
