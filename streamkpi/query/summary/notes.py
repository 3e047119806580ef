"""What a reader of a summary should know before trusting its figures."""

from collections import Counter

from streamkpi.accumulators.clock import CLOCK_SKEW
from streamkpi.analysis.fields import MISSING, OTHER
from streamkpi.config.format_options import zone_named
from streamkpi.config.schema import Config
from streamkpi.config.segments import segment_title
from streamkpi.errors import counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classification.classifier import lookalike_warning
from streamkpi.metrics.estimate import ROUGH_WIDTH
from streamkpi.metrics.task import TASKS
from streamkpi.state.clock import StreamClock
from streamkpi.state.panes import Pane, Panes
from streamkpi.state.windows import Slice, Window
from streamkpi.times import DAY, HOUR, NO_TIME, format_time, in_words, now

_MOST_GAPS = 3
_WIDEST_ZONES = 26 * HOUR
_AREAS = ("roc_auc", "average_precision", "ks")


def rough_metrics(figures: Figures) -> list[str]:
    """The metrics whose bounds are too wide for the figure to be taken as it stands."""
    return [
        name
        for name, (low, high) in figures["bounds"].items()
        if None not in (low, high)
        and high - low > ROUGH_WIDTH * (1 if name.startswith(_AREAS) else abs(high))
    ]


def of_accuracy(overall: Figures, slices: list[Figures]) -> list[str]:
    notes = [
        f"{name} is rough: it is computed from a histogram in which many values share a bin. "
        f"Its exact value is between {low:.4g} and {high:.4g}."
        for name, (low, high) in overall["bounds"].items()
        if name in rough_metrics(overall)
    ]
    years = {int(figures["start"][:4]) for figures in slices if "start" in figures}
    this_year = int(format_time(now())[:4])
    if odd := [year for year in years if year == 1970 or year > this_year + 1]:
        notes.append(
            f"Some times are in {min(odd)}. A timestamp that is a number is read as Unix time. If "
            "yours are dates such as 2026030100, or a spreadsheet's 46082, write them in the form "
            "2026-03-01."
        )
    if rough := sum(bool(rough_metrics(figures)) for figures in slices):
        notes.append(
            f"In {rough:,} of the windows and segments, a metric is only approximate, because many "
            "values share a histogram bin. In JSON, `bounds` has the range of its exact value."
        )
    return notes


def of_metrics(config: Config, total: Pane) -> list[str]:
    notes = total.metrics.notes()
    if total.predictions and not total.labelled and not config.labels:
        field = config.metric_fields()["y_true"]
        notes.append(f"No record has a label in the field {field!r}, so no metric is defined.")
    return notes


def of_segments(config: Config, total: Pane, slices: Panes) -> list[str]:
    notes = []
    for segment in config.all_segments:
        field = segment_title(segment)
        panes = {which.key: pane for which, pane in slices.items() if which.fields == segment}
        if list(panes) == [MISSING]:
            notes.append(f"No record has a value for the segment {field!r}.")
        if len(segment) == 1:
            notes += lookalike_warning(list(panes), f"values of the segment {field!r}")
        if OTHER in panes:
            pooled = counted(panes[OTHER].predictions, "record")
            notes.append(
                f"The segment {field!r} has more values than max_segment_values, or very long "
                f"ones, so {OTHER} pools {pooled}."
            )
        if uncovered := total.predictions - sum(pane.predictions for pane in panes.values()):
            notes.append(
                f"The segment {field!r} leaves out {counted(uncovered, 'record')} "
                "read while that segment was not configured."
            )
    return notes


def of_filter(which: Slice, outcomes: Counter[str], count: int, *, has_pool: bool) -> list[str]:
    if count or outcomes["pending"] or outcomes["expired"] or outcomes["unlabelled"]:
        return []
    values = (f"{shown(x)} for the segment {field!r}" for field, x in which.to_json().items())
    if has_pool:
        return [f"Any records with {' and '.join(values)} are pooled under {OTHER}."]
    return [f"No record in the range has {' and '.join(values)}."]


def of_gaps(gaps: list[dict[str, str]]) -> list[str]:
    notes = [f"A gap in the input was accepted at {x['accepted']}. {x['missed']}." for x in gaps]
    if len(notes) > _MOST_GAPS:
        heading = f"{len(notes):,} gaps were accepted. The latest follow, and JSON has them all."
        return [heading, *notes[-_MOST_GAPS:]]
    return notes


def of_rules(config: Config, outcomes: Counter[str]) -> list[str]:
    notes = []
    for outcome, noun in (("too late for rules", "prediction"), ("label out of order", "label")):
        if late := outcomes[outcome]:
            notes.append(
                f"{counted(late, noun)} came out of order by more than `grace`. Alerts that "
                "depend on such records are sent late, and alerts already sent may be corrected."
            )
    if config.features and not config.has_baselines:
        notes.append(
            "Drift in the features is not shown, because it needs a baseline. "
            "Set a window, or give reference data."
        )
    return notes


def of_strays(outcomes: Counter[str], clock: StreamClock, span: Window) -> list[str]:
    """Also counts the strays at the end of a partition, which nothing has followed yet."""
    clocks, horizon = clock.partitions["predictions"].values(), clock.horizon()
    leads = [(x.read_at, x.lead) for x in clocks if x.lead]
    strays = outcomes["stray"]
    for each in clocks if span.end > horizon else ():
        if each.run_size and each.candidate > horizon:
            strays += each.run_size
            leads.append((each.read_at, each.candidate - each.reached))
        elif each.reached > horizon:
            strays += each.seen
            leads.append((each.read_at, each.reached - horizon))
    # Less than that is ordinary disorder.
    if not (strays and leads) or (lead := max(leads)[1]) < HOUR // 2:
        return []
    is_a_zone = lead <= _WIDEST_ZONES
    ahead = counted(round(lead / (HOUR if is_a_zone else DAY)), "hour" if is_a_zone else "day")
    cause = "logs local time without its time zone" if is_a_zone else "has a wrong clock"
    return [
        f"Event time ignores {counted(strays, 'record')} dated far ahead of the rest, the last by "
        f"about {ahead}. Probably a host {cause}. Such records still count, in the windows of "
        "their timestamps."
    ]


def of_last_label(config: Config, outcomes: Counter[str], clock: StreamClock) -> list[str]:
    time = clock.last_label()
    last = (
        "No label has come yet"
        if time == NO_TIME
        else f"The last label came at {in_words(time, zone_named(config.shown_zone))}"
    )
    if (overdue := outcomes["overdue window"]) > 1:
        return [
            f"{overdue:,} windows are past their wait for labels, but their figures are not final, "
            f"because the labels or the predictions have not been read that far. {last}. If long "
            "pauses between labels are normal, set labels.idle."
        ]
    # A summary's `last_label` covers only the labels that have timestamps.
    is_quiet = clock.label_time() < time < now() - CLOCK_SKEW
    return [f"{last}."] if is_quiet and not config.is_report else []


def of_join(
    config: Config, count: int, outcomes: Counter[str], sample_ids: dict[str, str]
) -> list[str]:
    notes = []
    predictions = count + outcomes["pending"] + outcomes["expired"] + outcomes["unlabelled"]
    if outcomes["unmatched"] and not (outcomes["matched"] or outcomes["overdue"]) and predictions:
        notes.append(
            f"No label has found a prediction. Ids look like {sample_ids.get('predictions')} in "
            f"the predictions, and like {sample_ids.get('labels')} in the labels."
        )
    elif (
        outcomes["unmatched"] > outcomes["matched"] / 4
        and outcomes["expired"] + outcomes["defaulted"]
    ):
        notes.append(
            f"{counted(outcomes['unmatched'], 'label')} found no prediction. A label does not "
            "count if it is read after its prediction's wait is over. To replay old logs, read the "
            "predictions and the labels at the same time."
        )
    if rejected := outcomes["rejected label"]:
        as_default = ", and their predictions may take the default" if config.has_default else ""
        notes.append(f"{counted(rejected, 'label')} had to be rejected{as_default}.")
    if config.labels and config.labels.wait and not config.window:
        notes.append("Without a window, labels.wait does not apply, and every label counts.")
    if config.has_default:
        if pending := outcomes["pending"]:
            notes.append(
                "The figures cover mature windows only, and leave out "
                f"{counted(pending, 'prediction')} whose wait for labels is not over."
            )
        if defaulted := outcomes["defaulted"]:
            notes.append(f"{counted(defaulted, 'prediction')} had no label, and took the default.")
    elif TASKS[config.task].labels_add_up and 0 < count < predictions:
        notes.append(
            f"The figures leave out {counted(predictions - count, 'list')} without a label. If the "
            "labels are clicks, that makes them too high: set labels.default = [] in the "
            "configuration."
        )
    elif outcomes["pending"] > count:
        notes.append(
            f"So far {count:,} of {counted(predictions, 'prediction')} have a label. "
            "Early labels may be a biased sample."
        )
    if overdue := outcomes["overdue"]:
        notes.append(
            f"{counted(overdue, 'unmatched label')} came after the prediction's wait was over. "
            "To count such labels in future, raise labels.wait."
        )
    if late := outcomes["late"]:
        notes.append(
            f"{counted(late, 'prediction')} came late, after the window's wait was over. "
            "Late predictions still count in their windows."
        )
    if dropped := outcomes["dropped"]:
        notes.append(
            f"Spark's watermark dropped {counted(dropped, 'record')}, counted as duplicate."
        )
    if (
        outcomes["duplicate"] + outcomes["corrected"]
        > max(predictions, outcomes["matched"]) / 2
        > 0
    ):
        notes.append(
            "Many records repeat an id. If they are not repeats, name all the fields that identify "
            "a prediction in fields.id."
        )
    return notes
