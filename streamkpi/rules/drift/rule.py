"""What drift and quality rules share: each series comes by its limits, and is then evaluated."""

import logging
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from streamkpi.alerts import provisional
from streamkpi.alerts.baseline_series import BaselineSeries
from streamkpi.alerts.drift_state import TOLERANCE, Reader, Sample, default_budget, recovery_time
from streamkpi.alerts.fields import quality
from streamkpi.alerts.fields.sample import Census
from streamkpi.alerts.river_detectors import RiverDetector
from streamkpi.analysis.causes.finding import Cause
from streamkpi.config.rules import LOSS
from streamkpi.errors import shown
from streamkpi.query.baseline import Baseline
from streamkpi.query.reader import PaneReader
from streamkpi.rules.causes import CauseFinder
from streamkpi.rules.drift.fitting import FitRequest, SeriesName, fit_all
from streamkpi.rules.drift.learning import Learning, LearningRule
from streamkpi.rules.drift.settling import label_windows
from streamkpi.rules.drift.state import DriftRuleState, Episode, SeriesState
from streamkpi.rules.drift.wording import Wording
from streamkpi.rules.rule import RuleRecord
from streamkpi.rules.window_rule import WindowRule
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.clock import EXPIRED_BEFORE
from streamkpi.state.panes import Pane, Panes
from streamkpi.state.windows import Window
from streamkpi.times import parse_duration

Samples = dict[str, Sample]  # of one slice, by field
Due = dict[SeriesName, SeriesState]

_FEWEST_IN_REFERENCE = 100  # events of a slice. With fewer, it is as new
_REFITS = (1 / 7, 2 / 7, 4 / 7, 1)  # the shares of a baseline at which a reference's limits narrow

log = logging.getLogger("streamkpi")


class DriftRule(LearningRule[DriftRuleState], WindowRule[DriftRuleState]):
    STATE = DriftRuleState
    _choose_reader: Callable[[Census], Reader] | None = None

    @property
    def place(self) -> tuple[str, int]:
        """Rules that agree in this read the same panes next."""
        return self._selected, self.cursor

    @property
    def series_count(self) -> int:
        return sum(map(len, self._state.series.values()))

    def needs_from(self) -> int:
        every = list(self._state.each())
        starts = [at for each in every if each.learning for at in each.learning.windows[:1]]
        if self.config.detector:
            oldest = self.cursor - 2 * self._baseline_length
            starts += [max(each.detector_since, oldest) for each in every if each.drift]
        return min([self.cursor, *starts])

    def reads_from(self) -> int:
        return self.needs_from()

    def fit_requests(self, start: int, panes: Panes) -> dict[SeriesName, FitRequest]:
        """For the series whose limits are due in this window. It changes nothing."""
        return self._requests(self._due(start, panes), start)

    def _requests(self, due: Due, start: int) -> dict[SeriesName, FitRequest]:
        return {
            x: self._request(due[x], x.field, start) for x in due if self._is_due(due[x], start)
        }

    def _due(self, start: int, panes: Panes) -> Due:
        """Those whose time is up, less any windows that they must not learn from."""
        by_key = {which.key: pane for which, pane in panes.items()}
        due = {
            SeriesName(key, field, self.config.name): each
            for key, fields in self._state.series.items()
            for field, each in fields.items()
            if self._is_due(each, start)
            and self._may_fit(each, field, by_key.get(key))
            and not self._awaits_labels(key, each, start)
        }
        if not (due and self._loss and self.timeline == "labels"):
            return due
        learnings = {name.key: each.learning for name, each in due.items() if each.learning}
        firsts = {key: self._fresh(each, start)[0] for key, each in learnings.items()}
        selection, counts = self._reader.selection, partial(self._sample, field=LOSS)
        read = label_windows(self._store, selection, firsts, start, self._loss.name, counts)
        return {
            name: msgspec.structs.replace(
                each, learning=self._settled(learnings[name.key], read[name.key], start)
            )
            for name, each in due.items()
        }

    def _may_fit(self, each: SeriesState, field: str, pane: Pane | None) -> bool:
        return bool(pane and self._sample(pane, field))

    def _awaits_labels(self, key: str, each: SeriesState, start: int) -> bool:
        """Whether its windows so far may lack a kind of label that is slower than all of them."""
        return False

    def _unsettled(self) -> list[str]:
        return [
            key for key, x in self._state.series.items() if any(y.is_firing for y in x.values())
        ]

    def _retire(self, key: str) -> None:
        self._state.groups.pop(key, None)
        for each in self._state.series[key].values():
            each.episode = each.surges = None
            if each.drift:
                each.drift.reset()

    def _prepare(self) -> None:
        super()._prepare()
        config, window = self.config, self._windows.length
        default = quality.TOLERANCE if config.quality else TOLERANCE
        self._tolerance = default if config.tolerance is None else config.tolerance
        every = config.false_alarm_every
        self._budget = (parse_duration(every) if every else default_budget(window)) / window
        self._recovery = recovery_time(window, self._baseline_length)
        self._detectors: dict[tuple[str, str], RiverDetector] = {}
        self._causes = CauseFinder(self._store, config, self._kinds, self._round)
        self._wording = Wording(
            config, self._loss, self._windows, self._fewest, self._offered, self._monitor.shown_zone
        )

    def _clear(self, time: int, closed_by: str) -> None:
        super()._clear(time, closed_by)
        self._detectors = {}

    def _settings(self) -> list[Any]:
        config, loss = self.config, self._loss and self._loss.name
        tuning = [loss, config.min_count, config.detector, config.options, self._tolerance]
        return [*super()._settings(), *tuning]

    def _adapt(self, stored: RuleRecord, fingerprint: list[Any]) -> bool:
        """If its baseline has expired, starting afresh could take an outage for normal."""
        old, was_drift = stored.fingerprint, "series" in stored.state
        state = msgspec.convert(stored.state if was_drift else {}, self.STATE)
        starts = [each.baseline.start for each in state.each() if each.baseline]
        if not starts or min(starts) >= self._store.state.get(EXPIRED_BEFORE):
            return False
        if old[:-1] != fingerprint[:-1]:
            log.warning(
                "The rule %s has changed, and its baseline's windows have expired. So it takes "
                "the oldest that are left for normal.",
                shown(self.config.name),
            )
            return False
        for drift in filter(None, (each.drift for each in state.each())):
            drift.tolerate(self._tolerance - old[-1])
        self._state = state
        return True

    def _evaluate_next(self, until: int) -> int:
        if not (window := self._next_window(until)):
            return until
        start, panes = window
        self._fit(start, panes)
        samples = {which.key: self._samples(which.key, panes[which]) for which in sorted(panes)}
        samples = {key: found for key, found in samples.items() if found}
        self._state.has_no_field = not (samples or any(map(self._fields, panes.values())))
        self._admit(samples, start)
        self._forget_stale(start)
        self._forget_absent(start)
        self._evaluate(samples, start)
        return self._windows.end_of(start)

    def _samples(self, key: str, pane: Pane) -> Samples:
        known = self._state.series.get(key, {})
        fields = self._fields(pane, tuple(known))
        for removed in known.keys() - fields:  # from `features`
            del known[removed]
        return {field: sample for field in fields if (sample := self._sample(pane, field))}

    def _admit(self, samples: dict[str, Samples], start: int) -> None:
        """Starts the series that are new, and adds the window to the baselines being learnt."""
        series = self._state.series
        new = [(key, x) for key in samples for x in samples[key] if x not in series.get(key, ())]
        rivals = self.series_count + len(new) if new else 0
        for key, field in new:
            each = self._from_reference(key, field, rivals, samples[key][field]) or SeriesState()
            each.learning, each.detector_since = Learning(), start
            series.setdefault(key, {})[field] = each
        for each in (series[key][field] for key in samples for field in samples[key]):
            each.last = start
            if each.learning:
                self._learn(each.learning, start)

    @abstractmethod
    def _from_reference(
        self, key: str, field: str, rivals: int, first: Sample
    ) -> SeriesState | None:
        """`first` is the series' first window."""

    def _reference_pane(self, key: str) -> Pane | None:
        pane = self._reference and self._reference.panes.get(self._slice(key))
        return (
            pane
            if pane and (pane.predictions >= _FEWEST_IN_REFERENCE or not self.config.by)
            else None
        )

    def _is_due(self, each: SeriesState, start: int) -> bool:
        share = _REFITS[each.refits] if each.basis == "reference" and each.learning else 1
        return bool(each.learning and self._has_learnt(each.learning, start, share))

    def _request(self, each: SeriesState, field: str, start: int) -> FitRequest:
        assert each.learning
        first, sample = self._fresh(each.learning, start)[0], partial(self._sample, field=field)
        if each.basis == "reference" and each.drift:
            refits = sum(self._has_learnt(each.learning, start, share) for share in _REFITS)
            fit = partial(self._narrowed, each, refits)
            return FitRequest(first, sample, fit, deepcopy(each.drift.reader))
        return FitRequest(first, sample, self._fitted, None, self._choose_reader)

    def _fit(self, start: int, panes: Panes) -> None:
        settled = self._due(start, panes)
        for name, each in settled.items():
            self._state.series[name.key][name.field] = each
        if not (due := self._requests(settled, start)):
            return

        def fit() -> dict[SeriesName, SeriesState]:
            requests = dict(due)
            for rule in self._round.rules:
                if isinstance(rule, DriftRule) and rule is not self and rule.place == self.place:
                    requests |= rule.fit_requests(start, panes)
            return fit_all(self._store, self._reader.selection, requests, start)

        has_baseline = self._reference or any(each.baseline for each in self._state.each())
        fitted = self._round.once(("fits", self.place), fit)
        for name in due:
            self._state.series[name.key][name.field] = fitted[name]
        first = fitted[next(iter(due))]
        if first.drift and first.baseline and not (has_baseline or self.config.by):
            incidents = first.drift.incidents if self._loss else ()
            self._baselines.pin(
                self._owner, first.baseline, self._causes.selection, incidents, with_sample=True
            )

    def _fitted(self, series: BaselineSeries) -> SeriesState:
        starts, drift = series.starts, series.fit(self._tolerance, self.series_count)
        span = self._windows.span(starts[0], starts[-1])
        each = SeriesState(drift, span, len(starts), starts[-1], starts[0])
        each.events, each.target_scale = series.events, series.target_scale
        return each

    def _narrowed(self, each: SeriesState, refits: int, live: BaselineSeries) -> SeriesState:
        each = deepcopy(each)
        assert each.drift
        provisional.narrow(each.drift, live, self._tolerance, _REFITS[refits - 1])
        each.refits, each.learning = refits, each.learning if refits < len(_REFITS) else None
        return each

    def _forget_stale(self, start: int) -> None:
        for key, fields in list(self._state.series.items()):
            for field, each in list(fields.items()):
                if each.learning:
                    each.learning.windows = self._fresh(each.learning, start)
                    if not (each.learning.windows or each.drift):
                        del fields[field]
            if not (fields or self._state.groups.get(key)):
                del self._state.series[key]

    def _forget_absent(self, start: int) -> None:
        """Values come and go, so past the limit, those that have been absent longest make room."""
        series, monitor = self._state.series, self._monitor
        if (excess := len(series) - monitor.max_segment_values) > 0:
            quiet = series.keys() - self._unsettled() - self._state.groups.keys()
            lasts = {key: max(each.last for each in series[key].values()) for key in quiet}
            for key in sorted(lasts, key=lambda key: (lasts[key], key))[:excess]:
                if start - lasts[key] > monitor.absence_length:
                    for field in series.pop(key):
                        self._detectors.pop((key, field), None)

    def _limit(self) -> float:
        """The evidence that opens an alert. Every CUSUM of the rule shares one budget."""
        risks = sum(each.drift.risks for each in self._state.each() if each.drift)
        return math.log(self._budget * max(risks, 1))

    @abstractmethod
    def _evaluate(self, samples: dict[str, Samples], start: int) -> None:
        """Opens and resolves alerts. The samples are by the key of each slice."""

    def _update(
        self, key: str, field: str, sample: Sample, start: int, limit: float
    ) -> tuple[bool, int | None]:
        """Whether the series has just begun to fire, and when it recovered if it just has."""
        each = self._state.series[key][field]
        if not (drift := each.drift):
            return False, None
        detected = self._detects(key, field, sample, start) if self.config.detector else None
        was_open = [cusum.is_open for cusum in drift.cusums] if each.episode else []
        count, means = drift.update(sample, limit, detected)
        has_opened, resolved = drift.evaluate(self._time_of(start), self._recovery)
        episode = each.episode if each.is_firing and not has_opened else None
        if episode and (at := drift.new_fault(was_open, episode.level.windows)) is not None:
            each.episode, has_opened = Episode.of(drift, at), True
        elif episode and (drift.cusums[episode.at].is_open or drift.alert.turned is not None):
            episode.add(count, means[episode.at])
            if drift.checks and episode.has_spread:
                each.episode, has_opened = (
                    Episode(episode.at, episode.spread, told=episode.spread.mean),
                    True,
                )
        else:
            each.episode = Episode.of(drift, drift.strongest()) if each.is_firing else None
        return has_opened, resolved

    def _causes_of(self, key: str, fields: list[str], start: int) -> list[Cause]:
        """The first of the fields has the most evidence."""
        each, causes = self._state.series[key][fields[0]], self._causes
        assert each.drift
        windows = each.drift.cusums[each.drift.strongest()].recent.windows
        end, which = self._windows.end_of(start), self._slice(key)
        starts = self._store.panes.latest_starts(
            windows, end, self._kinds, which if self._segment else None
        )
        span = Window(min(starts, default=start), end)
        if self.config.by:
            return causes.of_slice(
                which, span, each.drift, each.events, is_new=each.basis == "peers"
            )
        if not (causes.has_fields and (pin := self._baselines.pin_of(self._owner))):
            return []
        load: Callable[[], Baseline] = partial(self._baselines.load, pin, causes.selection)
        baseline = self._round.once(("baseline", pin.id or self._owner), load)
        return causes.of_drift(baseline, span, each.drift, fields)

    def _detects(self, key: str, field: str, sample: Sample, start: int) -> bool:
        """River's states cannot be stored, so one is rebuilt from the windows that it has seen."""
        each, name = self._state.series[key][field], (key, field)
        if start - each.detector_since >= 2 * self._baseline_length:  # so a restart stays quick
            each.detector_since = start - self._baseline_length
            self._detectors.pop(name, None)
        if name not in self._detectors:
            detector = RiverDetector(self.config.detector or "", self.config.options or {})
            reader = PaneReader(self._store, replace(self._reader.selection, keys=[key]))
            for earlier, panes in reader.scan(Window(each.detector_since, start)):
                for seen in filter(None, (self._sample(pane, field) for pane in panes.values())):
                    detector.detects(seen, earlier)
            self._detectors[name] = detector
        if detected := self._detectors[name].detects(sample, start):
            each.detector_since = self._windows.end_of(start)
            del self._detectors[name]
        return detected

    def _without_statuses(self) -> RuleStatus:
        if not self._state.has_no_field:
            return super()._without_statuses()
        note = f"has found no feature that matches {', '.join(map(shown, self.config.watched))}"
        return {"segment": {}, "state": "no data", "detail": f"It {note}.", "notes": [note]}

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        limit = self._limit()
        for key, fields in self._state.series.items():
            if fields:
                yield key, self._wording.status(fields, limit, self.cursor)
