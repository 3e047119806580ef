"""Explains a range of windows against a baseline, on demand."""

from streamkpi.analysis.breakdown import Breakdown
from streamkpi.analysis.causes import Cause, Finding, shifts
from streamkpi.analysis.sentences import Subject, with_summaries
from streamkpi.config.rules import baseline_length
from streamkpi.errors import ConfigError, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Loss
from streamkpi.query.baseline import loss_baselines, loss_rules
from streamkpi.query.period import Explained, Period, explain_losses, for_breakdowns
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.samples import PeriodSample
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, format_time

_NEW_SLICE = "The baseline has no figures for this slice, so all of the baseline stands in for it."


def explain_range(
    store: Store, since: object, until: object, against: object, which: Slice = OVERALL
) -> Figures:
    rule, selection = next(iter(loss_rules(store.config)), None), for_breakdowns(store)
    loss = store.schema.task.loss(rule.loss if rule else None)

    def read(span: Window) -> Period:
        return Period.read(store, span, selection).within(which)

    with store.transaction():
        span = range_of(store, since, until)
        length = baseline_length(rule.baseline if rule else None, store.windows.length)
        start = max(store.windows.before(span.start, length), NO_TIME)
        if against is not None:
            start = range_of(store, against, None, "against").start
            if start >= span.start:
                raise ConfigError(f"against, {format_time(start)}, must be a window before since")
        recent = read(counted := Window(span.start, min(span.end, counted_before(store))))
        name, pinned = next(loss_baselines(store, selection), (None, None))
        is_earlier = against is None and pinned and pinned.span.end <= span.start
        pinned = pinned.within(which) if pinned and is_earlier else None
        if pinned and (found := explain_losses(pinned, recent, loss)):
            figures = _of_losses(loss, found, pinned, recent)
            figures["baseline"]["rule"] = name
        elif found := explain_losses(earlier := read(Window(start, span.start)), recent, loss):
            figures = _of_losses(loss, found, earlier, recent)
        else:
            whole = recent if counted == span else read(span)
            figures = _of_traffic(pinned if pinned and pinned.source else earlier, whole)
        _add_examples(figures, recent.sample(), loss, found.finding.causes if found else [])
    return ({"where": which.to_json()} if which.fields else {}) | figures


def _of_losses(loss: Loss, found: Explained, earlier: Period, later: Period) -> Figures:
    (before, after, finding, is_new), subject = found, Subject.of_loss(loss)
    baseline, recent = (
        period.origin() | {"count": each.count, "mean": each.rate}
        for period, each in ((earlier, before), (later, after))
    )
    change = f"went from {subject.write(before.rate)} to {subject.write(after.rate)}"
    config = later.store.config
    conclusion = _conclusion(finding, subject, has_fields=bool(config.segments or config.features))
    return {
        "loss": loss.name,
        "baseline": baseline,
        "recent": recent,
        "verdict": finding.verdict,
        "at_baseline_rates": finding.at_old_rates,
        "summary": f"The {subject.name} {change}. {conclusion}",
        "causes": [each.to_json() for each in with_summaries(finding.causes, subject)],
        "shifts": [each.to_json() for each in with_summaries(shifts(before, after), subject)],
        "notes": [_NEW_SLICE] if is_new else [] if later.which.fields else _lacking(before, after),
    }


def _lacking(before: Breakdown, after: Breakdown) -> list[str]:
    return [
        f"{shown(field)} is not in the baseline, so it cannot be a cause. Choose a later one "
        "with `against`, or rebaseline."
        for field in {**after.segments, **after.features}
        if not (before.segments.get(field) or field in before.features)
    ]


def _add_examples(figures: Figures, sample: PeriodSample, loss: Loss, causes: list[Cause]) -> None:
    figures["examples"], *of_causes = sample.examples(loss, [None, *causes])
    for cause, examples in zip(figures["causes"], of_causes, strict=True):
        cause["examples"] = examples


def _conclusion(finding: Finding, subject: Subject, *, has_fields: bool) -> str:
    mixed = f"the new mix of traffic alone would give {subject.write(finding.at_old_rates or 0)}"
    if finding.verdict == "unchanged":
        return "That is no worse than chance allows."
    if finding.verdict == "improved":
        exception = ", though some slices have got worse" if finding.causes else ""
        return f"That is better{exception}."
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


def _of_traffic(earlier: Period, recent: Period) -> Figures:
    before, after = earlier.traffic(), recent.traffic()
    moved = with_summaries(shifts(before, after), Subject("")) if before and after else []
    summary = "Without labels in both periods, only the traffic can be compared."
    if not (before and after):
        where = "before the range: choose a later `since`" if after else "in the range"
        events = "events of this slice" if recent.which.fields else "events"
        summary = f"There is nothing to compare, since no {events} are stored {where}."
    baseline, since = (
        each.origin() | {"count": each.overall.predictions, "mean": None}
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
