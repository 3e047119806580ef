"""Explains a range of windows against a baseline, on demand."""

from streamkpi.analysis.causes import Finding, explain, shifts
from streamkpi.analysis.sentences import Subject, worded
from streamkpi.analysis.slices import Breakdown
from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import TASKS, Loss
from streamkpi.query.breakdowns import Period
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.reader import parts_by_window
from streamkpi.rules.causes import stored_reference
from streamkpi.state.panes import OVERALL
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, format_span, format_time


def explain_range(store: Store, since: object, until: object, against: object) -> Figures:
    config = store.config
    rule = next((each for each in config.alerts if each.drift == LOSS and not each.by), None)
    loss = (rule and rule.loss) or TASKS[config.task].loss().name
    with store.transaction():
        first, last = range_of(store, since, until)
        length = baseline_length(rule.baseline if rule else None, config.window_length or 1)
        start = max(first - length, NO_TIME)
        if against is not None and (start := range_of(store, against, None, "against")[0]) >= first:
            raise ConfigError(f"against, {format_time(start)}, must be a window before since")
        pinned = stored_reference(store, rule.name) if rule and against is None else None
        counted = min(last, counted_before(store))
        recent = _period(store, first, counted)
        if (after := recent.losses(loss)) and pinned and pinned.whole and pinned.end <= first:
            span = format_span(pinned.start, pinned.end) | {"rule": rule and rule.name}
            return _of_losses(
                TASKS[config.task].loss(loss), pinned.whole, after, span, _span_of(store, recent)
            )
        earlier = _period(store, start, first)
        if after and (before := earlier.losses(loss)):
            return _of_losses(
                TASKS[config.task].loss(loss),
                before,
                after,
                _span_of(store, earlier),
                _span_of(store, recent),
            )
        return _of_traffic(
            store, earlier, recent if counted == last else _period(store, first, last)
        )


def _period(store: Store, since: int, until: int) -> Period:
    windows = parts_by_window(store, since, until, [OVERALL, *store.config.segments])
    return Period(store, (part for _, parts in windows for part in parts))


def _of_losses(loss: Loss, before: Breakdown, after: Breakdown, *spans: Figures) -> Figures:
    finding, subject = explain(before, after), Subject.of_loss(loss)
    baseline, recent = (
        span | {"count": each.count, "mean": each.rate}
        for span, each in zip(spans, (before, after), strict=True)
    )
    change = (
        f"The {subject.name} went from {subject.write(before.rate)} to {subject.write(after.rate)}."
    )
    has_fields = bool(after.segments or after.features)
    return {
        "loss": loss.name,
        "baseline": baseline,
        "recent": recent,
        "verdict": finding.verdict,
        "at_baseline_rates": finding.at_old_rates,
        "summary": f"{change} {_meaning(finding, subject, has_fields=has_fields)}",
        "causes": [each.to_json() for each in worded(finding.causes, subject)],
        "shifts": [each.to_json() for each in worded(shifts(before, after), subject)],
        "notes": [
            f"{shown(field)} is not in the baseline, so it cannot be a cause. Choose a later one "
            "with `against`, or rebaseline."
            for field in {**after.segments, **after.features}
            if not (before.segments.get(field) or field in before.features)
        ],
    }


def _meaning(finding: Finding, subject: Subject, *, has_fields: bool) -> str:
    mixed = f"the new mix of traffic alone would give {subject.write(finding.at_old_rates or 0)}"
    if finding.verdict == "unchanged":
        return "That is no worse than chance allows."
    if finding.verdict == "improved":
        return "That is better" + (
            ", though some slices have got worse." if finding.causes else "."
        )
    if finding.verdict == "unclear":
        return (
            "The traffic has shifted in several fields. If those shifts are separate, they can "
            f"account for it, and if not, it has declined: in one field, {mixed}."
        )
    if finding.verdict == "mix":
        return f"That is a shift in the traffic, and no decline: {mixed}."
    if finding.at_old_rates is not None:
        return f"It has declined beyond a shift in the traffic: {mixed}."
    if finding.causes:
        return "Some slices have got worse, far more than the rest."
    if has_fields:
        return "That is a decline, and no slice stands out from the rest."
    return "That is a decline. To see where, name segments or features in the configuration."


def _of_traffic(store: Store, earlier: Period, recent: Period) -> Figures:
    before, after = earlier.traffic(), recent.traffic()
    moved = worded(shifts(before, after), Subject("")) if before and after else []
    summary = "Without labels in both periods, only the traffic can be compared."
    if not (before and after):
        where = "before the range: choose a later `since`" if after else "in the range"
        summary = f"There is nothing to compare, since no events are stored {where}."
    baseline, since = (
        _span_of(store, each) | {"count": each.overall.predictions, "mean": None}
        for each in (earlier, recent)
    )
    return {
        "loss": None,
        "baseline": baseline,
        "recent": since,
        "verdict": "unknown",
        "at_baseline_rates": None,
        "summary": summary,
        "causes": [],
        "shifts": [each.to_json() for each in moved],
        "notes": [],
    }


def _span_of(store: Store, period: Period) -> Figures:
    if not period.starts:
        return {"start": None, "end": None}
    return format_span(min(period.starts), max(period.starts) + (store.config.window_length or 0))
