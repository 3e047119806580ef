"""Explains a range of windows against a baseline, on demand."""

from dataclasses import replace

from streamkpi.analysis.causes.breakdown import Breakdown
from streamkpi.analysis.causes.finding import Cause, Finding
from streamkpi.analysis.causes.sentences import Subject, with_summaries
from streamkpi.analysis.causes.slice_tests import shifts
from streamkpi.config.custom_metrics import CustomMetric
from streamkpi.config.rules import baseline_length
from streamkpi.errors import ConfigError, check_choice, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.task import Loss
from streamkpi.query.baseline import loss_baselines, loss_rules
from streamkpi.query.custom.losses import custom_loss
from streamkpi.query.period import Explained, Period, explain_losses, for_breakdowns
from streamkpi.query.ranges import counted_before, range_of
from streamkpi.query.samples import PeriodSample
from streamkpi.state.components import FeatureLosses
from streamkpi.state.windows import OVERALL, Slice, Window
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, format_time

_NEW_SLICE = "The baseline lacks this slice, so the slice is compared with all of the baseline."


def explain_range(
    store: Store,
    since: object,
    until: object,
    against: object,
    which: Slice = OVERALL,
    metric: str | None = None,
) -> Figures:
    """Without a `metric`, it explains the loss of the first loss rule, or the task's default."""
    rule, selection = next(iter(loss_rules(store.config)), None), for_breakdowns(store)
    task, custom = store.schema.task, store.config.custom_metric(metric)
    loss = task.loss(rule.loss if rule else None)
    if metric is not None:
        check_choice("metric", metric, [x for x in store.config.shown_task.metrics if x != "count"])
        loss = loss if custom else task.loss_behind(metric)
        selection = replace(
            selection, components=[*selection.components, FeatureLosses.named(loss.name)]
        )

    def read(span: Window) -> Period:
        return Period.read(store, span, selection).within(which)

    def compare(before: Period) -> tuple[Figures, Loss, Explained] | None:
        own = _custom_loss(custom, before, recent) if custom else loss
        if not (found := explain_losses(before, recent, own)):
            return None
        figures = _of_losses(own, found, before, recent)
        if custom:
            _add_custom(figures, custom, before.within(OVERALL) if found.is_new else before, recent)
        return figures, own, found

    with store.transaction():
        span = range_of(store, since, until)
        length = baseline_length(rule.baseline if rule else None, store.windows.length)
        start = max(store.windows.before(span.start, length), NO_TIME)
        if against is not None:
            start = range_of(store, against, None, "against").start
            if start >= span.start:
                raise ConfigError(f"against, {format_time(start)}, must be a window before since")
        end = span.end if custom and not custom.reads_labels else counted_before(store)
        recent = read(counted := Window(span.start, min(span.end, end)))
        name, pinned = next(loss_baselines(store, selection), (None, None))
        is_earlier = against is None and pinned and pinned.span.end <= span.start
        pinned = pinned.within(which) if pinned and is_earlier else None
        if pinned and (result := compare(pinned)):
            result[0]["baseline"]["rule"] = name
        else:
            result = compare(earlier := read(Window(start, span.start)))
        if result:
            figures, loss, found = result
        else:
            whole = recent if counted == span else read(span)
            lacking = f"figures for {metric}" if metric else "labels"
            figures = _of_traffic(pinned if pinned and pinned.source else earlier, whole, lacking)
            loss = _custom_loss(custom, recent, recent) if custom else loss
        _add_examples(figures, recent.sample(), loss, found.finding.causes if result else [])
    return ({"where": which.to_json()} if which.fields else {}) | figures


def _custom_loss(metric: CustomMetric, before: Period, after: Period) -> Loss:
    """Without `better`, it is the change that has happened that is explained."""
    was, now = (each.overall.custom_sums(metric.key).mean for each in (before, after))
    is_fall = metric.better == "higher" if metric.better else now < was
    panes = (each.within(OVERALL).overall for each in (before, after))
    return custom_loss(metric, panes, is_fall=is_fall)


def _add_custom(figures: Figures, metric: CustomMetric, before: Period, after: Period) -> None:
    figures |= {"loss": metric.name, "custom_metric": metric.definition()}
    for name, period in (("baseline", before), ("recent", after)):
        sums = period.overall.custom_sums(metric.key)
        figures[name] |= {"mean": sums.mean} | ({"sum": sums.total} if metric.is_sum else {})
    if not metric.better:
        figures["notes"].append(
            f"{metric.name} does not set `better`, so its change is treated as a decline."
        )


def _of_losses(loss: Loss, found: Explained, earlier: Period, later: Period) -> Figures:
    (before, after, finding, is_new), subject = found, Subject.of_loss(loss)
    baseline, recent = (
        period.origin() | {"count": each.count, "mean": each.rate}
        for period, each in ((earlier, before), (later, after))
    )
    was, now = (subject.write(loss.as_figure(each.rate)) for each in (before, after))
    if finding.at_old_rates is not None:
        finding = finding._replace(at_old_rates=loss.as_figure(finding.at_old_rates))
    config = later.store.config
    conclusion = _conclusion(finding, subject, has_fields=bool(config.segments or config.features))
    return {
        "loss": loss.name,
        "baseline": baseline,
        "recent": recent,
        "verdict": finding.verdict,
        "at_baseline_rates": finding.at_old_rates,
        "summary": f"The {subject.name} went from {was} to {now}. {conclusion}",
        "causes": [each.to_json() for each in with_summaries(finding.causes, subject)],
        "shifts": [each.to_json() for each in with_summaries(shifts(before, after), subject)],
        "notes": [_NEW_SLICE] if is_new else [] if later.which.fields else _lacking(before, after),
    }


def _lacking(before: Breakdown, after: Breakdown) -> list[str]:
    return [
        f"{shown(field)} is not in the baseline, so it cannot be a cause. Choose a later "
        "baseline with `against`, or run `streamkpi rebaseline`."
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


def _of_traffic(earlier: Period, recent: Period, lacking: str) -> Figures:
    before, after = earlier.traffic(), recent.traffic()
    moved = with_summaries(shifts(before, after), Subject("")) if before and after else []
    summary = f"Without {lacking} in both periods, only the traffic can be compared."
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
