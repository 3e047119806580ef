"""What a drift or quality rule says: in an alert, and of its state. Each says what it rests on."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from streamkpi.alerts.cusum import Level
from streamkpi.alerts.drift_state import DriftState, recovery_time
from streamkpi.analysis.causes.sentences import figure, percent
from streamkpi.config.format_options import zone_named
from streamkpi.config.patterns import in_natural_order
from streamkpi.config.rules import ADVISED_WINDOWS, PREDICTION, RuleConfig, baseline_length
from streamkpi.config.segments import segment_title
from streamkpi.errors import counted
from streamkpi.metrics.task import Loss
from streamkpi.query.baseline import Baseline
from streamkpi.rules.drift.state import SeriesState
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.windows import Windowing
from streamkpi.times import format_duration, in_words

Listed = Mapping[str, SeriesState]  # by field

_SLOW = 24  # windows
_MOST_NAMES = 30
_MOST_FAULTS = 3
_ONLY_QUICK = ", since its first windows held only the quickest labels"
_AGAINST = {"own": "baseline", "reference": "reference", "peers": "other values"}


class Wording:
    def __init__(
        self,
        config: RuleConfig,
        loss: Loss | None,
        windows: Windowing,
        fewest: int,
        reference: Baseline | None,
        zone: str,
    ) -> None:
        """`fewest` is the number of windows that a baseline needs."""
        self._config, self._loss, self._windows, self._fewest = config, loss, windows, fewest
        self._length = baseline_length(config.baseline, windows.length)
        self._recovery, self._reference = recovery_time(windows.length, self._length), reference
        self._write = figure if loss else percent
        self._when = partial(in_words, zone=zone_named(zone))

    def opening(self, listed: Listed, end: int) -> tuple[str, float]:
        """The summary of an alert on these fields, and its value."""
        faults: dict[str, tuple[str, float]] = {}
        for field in self.worst_first(listed):
            each = listed[field]
            assert each.drift
            assert each.episode
            at, level = each.episode.at, each.episode.level
            sentence = self._averaged(
                field, each, at, level, f"in the {{}} up to {self._when(end)}"
            )
            # Broken values differ by what is wrong with them, and drift says enough with one.
            fault = each.drift.checks.checks[at] if each.drift.checks else ""
            faults.setdefault(fault, (f"{sentence}.", _shown(each.drift, at, level.mean)))
        sentences = [sentence for sentence, _ in faults.values()][:_MOST_FAULTS]
        return " ".join([*self._roll_call(listed), *sentences]), next(iter(faults.values()))[1]

    def surge(self, present: Level, usual: float, end: int) -> tuple[str, float]:
        assert self._loss
        value = float(f"{present.mean:.9g}")
        return (
            f"The {self._loss.title} has surged while its alert is open. It averaged "
            f"{figure(value)} in the {counted(present.windows, 'window')} up to {self._when(end)}, "
            f"where it had been {figure(usual)} at worst."
        ), value

    @staticmethod
    def worst_first(listed: Listed) -> list[str]:
        def rise(field: str) -> float:
            drift, episode = listed[field].drift, listed[field].episode
            assert drift
            assert episode
            return round(episode.level.mean - drift.cusums[episode.at].limits.mean, 9)

        return sorted(listed, key=rise, reverse=True)

    def status(self, series: Listed, limit: float, cursor: int) -> RuleStatus:
        """Of one slice."""
        limited = {field: each.drift for field, each in series.items() if each.drift}
        if not limited:
            return {"state": "learning", "detail": self._learning(series, cursor)}
        firing = {x: series[x] for x in in_natural_order(x for x in limited if series[x].is_firing)}
        field = (
            self.worst_first(firing)[0]
            if firing
            else max(limited, key=lambda x: limited[x].evidence)
        )
        each, drift = series[field], limited[field]
        evidence = min(drift.evidence / limit, 1)
        if firing:
            state, (detail, value) = "firing", self._firing(firing, field)
        elif evidence >= 1 / 2 and not self._config.detector:
            state, (detail, value) = "pending", self._pending(field, each, evidence)
        else:
            state, (detail, value) = "ok", self._ok(list(limited), field, each)
        if cursor - (last := max(x.last for x in series.values())) > self._recovery:
            state = "firing" if firing else "no data"
            detail = f"It has had no events since {self._when(self._windows.end_of(last))}."
        elif learning := len(series) - len(limited):
            detail += f" It still learns the baseline of {counted(learning, 'other field')}."
        return {
            "state": state,
            "value": value,
            "detail": detail,
            "evidence": evidence,
            **({} if self._loss else {"fields": list(firing)}),
            "baseline": self._baseline(each, drift),
            "notes": list(
                dict.fromkeys(x for one in series.values() for x in self._caveats(one, limit))
            ),
        }

    def _learning(self, series: Listed, cursor: int) -> str:
        learning = min((x.learning for x in series.values() if x.learning), key=lambda x: x.ends)
        if learning.ends >= cursor:
            why = "" if learning.first is None else _ONLY_QUICK
            return f"It learns its baseline until {self._when(learning.ends)}{why}."
        lacking = max(self._fewest - len(learning.windows), 1)
        return f"It learns its baseline for {counted(lacking, 'more window')} with events."

    def _firing(self, firing: Listed, field: str) -> tuple[str, float]:
        each = firing[field]
        assert each.drift
        assert each.episode
        drift, (at, level, latest) = (
            each.drift,
            (each.episode.at, each.episode.level, each.episode.latest),
        )
        alerts = [x.drift.alert for x in firing.values() if x.drift]
        sentence = self._averaged(field, each, at, level, "in the last {}")
        if latest is not None:
            sentence += f", and was {self._write(_shown(drift, at, latest))} in the latest one"
        opened = min(alert.opened or 0 for alert in alerts)
        sentences = [
            f"Firing since {self._when(opened)}.",
            *self._roll_call(firing),
            f"{sentence}.",
        ]
        if all(alert.turned is not None for alert in alerts):
            lasting = format_duration(drift.patience(self._recovery))
            sentences.append(
                f"It is back within its limits, and resolves once that has lasted {lasting}."
            )
        return " ".join(sentences), _shown(drift, at, level.mean)

    def _pending(self, field: str, each: SeriesState, evidence: float) -> tuple[str, float]:
        assert each.drift
        level = each.drift.cusums[at := each.drift.strongest()].episode
        sentence = self._averaged(field, each, at, level, "in the last {}")
        detail = f"It has {evidence:.0%} of the evidence that an alert needs. {sentence}."
        return detail, _shown(each.drift, at, level.mean)

    def _ok(self, fields: list[str], field: str, each: SeriesState) -> tuple[str, float]:
        """One window is mostly noise, so none is quoted."""
        assert each.drift
        cusum = each.drift.cusums[at := each.drift.strongest()]
        if not self._loss:
            what = "broken values" if self._config.quality else "drift"
            where = _name(field) if len(fields) == 1 else f"its {len(fields):,} fields"
            return f"No sign of {what} in {where}.", _shown(each.drift, at, cusum.recent.mean)
        level, line = each.surges.present if each.surges else cusum.recent, cusum.limits.alert
        value = _shown(each.drift, at, level.mean)
        if value > line:
            return (
                f"The {self._loss.title} shows no lasting rise ({_AGAINST[each.basis]} "
                f"{figure(cusum.limits.mean)}). Its alert line is {figure(line)}."
            ), value
        sentence = self._averaged(field, each, at, level, "in the last {}")
        return f"{sentence}. Its alert line is {figure(line)}.", value

    def _averaged(self, field: str, each: SeriesState, at: int, level: Level, span: str) -> str:
        drift = each.drift
        assert drift
        if reader := drift.reader:
            subject = f"In {_name(field)}, the share of {reader.describe(at)}"
        else:
            subject = f"The {self._loss.title if self._loss else field}"
        mean = drift.cusums[at].limits.mean
        if drift.reader and mean * each.events < 1.5:  # all of it is the prior
            mean = 0
        now, before = (self._write(_shown(drift, at, x)) for x in (level.mean, mean))
        span = span.format(counted(level.windows, "window").removeprefix("1 "))
        return f"{subject} averaged {now} {span} ({_AGAINST[each.basis]} {before})"

    def _roll_call(self, listed: Listed) -> list[str]:
        if len(listed) == 1:
            return []
        names, verb = list(listed), "have broken values" if self._config.quality else "have drifted"
        rest = f" and {len(names) - _MOST_NAMES:,} more" * (len(names) > _MOST_NAMES)
        return [f"{len(names):,} fields {verb}: {', '.join(names[:_MOST_NAMES])}{rest}."]

    def _baseline(self, each: SeriesState, drift: DriftState) -> dict[str, Any]:
        limits = drift.cusums[0].limits
        origin: dict[str, Any] = {"peers": segment_title(self._config.segment)}
        if each.baseline:
            origin = each.baseline.to_json() | {"window_count": each.windows}
        elif each.basis == "reference" and self._reference:
            origin = self._reference.origin()
        figures = {"mean": limits.mean, "clear": limits.clear, "alert": limits.alert}
        return {
            **origin,
            **(figures if self._loss else {}),
            "damping": max(cusum.limits.damping for cusum in drift.cusums),
            "incidents": [self._windows.span(*span).to_json() for span in drift.incidents],
        }

    def _caveats(self, each: SeriesState, limit: float) -> Iterator[str]:
        if not (each.drift and each.baseline):
            return
        if self._length < ADVISED_WINDOWS * self._windows.length:
            yield (
                f"has a baseline of fewer than {ADVISED_WINDOWS} windows, "
                "so it may alert falsely more often than its budget"
            )
        if each.drift.incidents:
            yield "found an incident in its baseline period, and left those windows out"
        if self._loss and not self._config.by and not self._config.detector:
            windows = each.drift.windows_to_see_doubling(limit)
            if windows > _SLOW:
                pace = f"about {windows:,.0f} windows" if windows < math.inf else "for ever"
                yield f"would take {pace} to detect a doubled loss: errors are few, or vary widely"


def _name(field: str) -> str:
    return "the predictions" if field == PREDICTION else field


def _shown(drift: DriftState, at: int, reading: float) -> float:
    """A share's fall is watched as the rise of the rest."""
    return float(f"{1 - reading if drift.reader and drift.reader.is_fall(at) else reading:.9g}")
