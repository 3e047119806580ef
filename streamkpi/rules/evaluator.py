"""Runs every rule over the windows that have closed. For the engine's thread."""

import time
from typing import Any

from streamkpi.config.rules import LOSS, baseline_length
from streamkpi.ingest.source import Batch
from streamkpi.join.label_panes import fold_labels
from streamkpi.join.matching import Join
from streamkpi.query.estimates import CALIBRATION
from streamkpi.rules.causes import REFERENCE
from streamkpi.rules.drift import DriftRule
from streamkpi.rules.field_baselines import BASELINE, Baseline, baseline_keys
from streamkpi.rules.outbox import Outbox
from streamkpi.rules.rebaseline import REQUEST
from streamkpi.rules.registry import Book
from streamkpi.rules.rule import RULE, STATUS, Rule
from streamkpi.rules.silence import SilenceRule
from streamkpi.rules.threshold import ThresholdRule
from streamkpi.state.clock import latest_credible
from streamkpi.state.feeds import Feed
from streamkpi.state.panes import COUNTED, Changes, Kind
from streamkpi.state.watermark import Clocks, Frontiers
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, Times, format_duration, now

_SECONDS_A_STEP = 0.25


class Watch:
    def __init__(self, store: Store, join: Join | None, clocks: Clocks, changes: Changes) -> None:
        self._store, self._join, self._clocks = store, join, clocks
        self._config = config = store.config
        self._is_replay = not config.state  # a report judges once it has read everything
        self._closed: dict[str, list[int]] = store.progress("closed")
        self.frontiers = Frontiers(config, self._clocks, self._closed)
        self.outbox = Outbox(store)
        self._book = Book(store, self.outbox)
        self._rules = self._restore_rules(changes)
        self._baselines = self._restore_baselines(changes)
        self._silences = [rule for rule in self._rules if isinstance(rule, SilenceRule)]
        self._timelines = {rule.timeline for rule in self._everything}
        if join:
            join.verdicts.closed_before = self.frontiers.of["labels"].closed_before
            if not join.keeps_verdicts:
                join.verdicts.drop_all(changes)

    def hear_times(self, times: Times) -> None:
        """Of usable predictions."""
        for rule in self._silences if len(times) else ():
            rule.hear(times)

    def hear(self, batch: Batch, feed: Feed | None) -> None:
        if self._timelines and not self._is_replay:
            self.frontiers.hear(batch, feed)
            self._advance(settle=False)

    @property
    def closed_before(self) -> int:
        """For the rules that read labels and rejects."""
        return self.frontiers.of["labels" if self._join else "predictions"].closed_before

    def judge(self, mature_before: int, changes: Changes, *, settle: bool) -> bool:
        """Takes the rules a short step on. False if none has work. All else must be saved."""
        if self._is_replay:
            self._close_everything()
        else:
            self._advance(settle=settle)
        if self._join and "mature" in self._timelines:
            final = min([mature_before, *self._join.cohorts.by_start])
            self.frontiers.of["mature"].reach(final)
            self.frontiers.of["mature"].close(min(final, self._end_of(*COUNTED)))
        has_worked = self._answer_requests(changes)
        # Labels that are folded now reach the store, and so the rules, with the next checkpoint.
        limits = [(rule, self._limit(rule)) for rule in self._everything]
        end = time.monotonic() + _SECONDS_A_STEP
        while time.monotonic() < end:
            steps = [self._fold_labels(changes), *(rule.step(limit) for rule, limit in limits)]
            if not any(steps):
                break
            has_worked = True
        return has_worked

    def announce(self, *, is_expiring: bool, is_ending: bool = False) -> bool:
        """Opens the alerts of silence, and tells of what is firing. False if there is no news."""

        def is_current(name: str) -> bool:
            rule = rules[name]
            is_busy = is_expiring and rule.timeline == "mature"
            return isinstance(rule, SilenceRule) or (
                rule.cursor >= self.frontiers.of[rule.timeline].closed_before
                and self.frontiers.is_current(rule.timeline, is_busy=is_busy, is_ending=is_ending)
            )

        if self._is_replay:
            return False
        rules = {rule.keys.name: rule for rule in self._rules}
        for silence in self._silences:
            silence.listen(is_listening=self.frontiers.is_listening())
        return self._book.announce(is_current)

    def _rebaseline(self, names: list[str], since: int | None, changes: Changes) -> None:
        """With no names, every drift rule. Without `since`, they learn from the present on."""
        drifts = [rule.keys for rule in self._rules if rule.keys.drift]
        names = names or [keys.name for keys in drifts]
        staying = {keys.drift for keys in drifts if keys.name not in names}
        moving = {keys.drift for keys in drifts if keys.name in names} - staying
        moves_all = not staying and (moving or not names)
        chosen = [rule for rule in self._rules if rule.keys.name in names]
        chosen += [each for each in self._baselines if moves_all or each.keys.name in moving]
        reached = (clock.reached for clock in self._clocks["predictions"].values())
        present = max(filter(None, reached), default=NO_TIME)
        for rule in chosen:
            closed = self.frontiers.of[rule.timeline].closed_before
            rule.restart(closed if since is None else since, present, "a new baseline")
        if (moves_all or LOSS in moving) and self._config.is_estimated:
            start = max(self._config.start_of(present), NO_TIME)
            changes.progress[CALIBRATION] = {"since": start if since is None else since}

    def needs_from(self) -> int:
        """The start of the first window that must not expire yet."""
        # Until label time begins, nothing is stored by it.
        begun = (rule for rule in self._everything if rule.timeline != "labels" or self._has_labels)
        return min((rule.needs_from() for rule in begun), default=END_OF_TIME)

    def stage(self, changes: Changes) -> None:
        for name, frontier in self.frontiers.of.items():
            if frontier.saved()[:2] != self._closed.get(name, [NO_TIME] * 2)[:2]:
                changes.progress["closed", name] = self._closed[name] = frontier.saved()
        for rule in self._everything:
            rule.stage(changes)
        self._book.stage(changes)
        self.outbox.stage(changes)

    @property
    def _everything(self) -> list[Rule[Any]]:
        return [*self._rules, *self._baselines]

    @property
    def _has_labels(self) -> bool:
        """Label time begins with the first match, so that labels read afterwards keep theirs."""
        assert self._join
        return (
            self._join.verdicts.latest is not None
            or self._join.verdicts.closed_before != NO_TIME
            or any(rule.judges_absence for rule in self._rules if rule.timeline == "labels")
        )

    def _restore_rules(self, changes: Changes) -> list[Rule[Any]]:
        stored = self._store.progress(RULE)
        rules: list[Rule[Any]] = []
        for keys in self._config.alerts:
            kind = SilenceRule if keys.silence else DriftRule if keys.drift else ThresholdRule
            rules.append(kind(keys, self._store, self._book, stored.pop(keys.name, None)))
        for name, place in ((name, each["place"]) for name, each in stored.items()):
            if place["meaning"]:
                self._book.close_all(name, place["cursor"], "the removal of the rule")
                # Its place stays, so that if it comes back its alerts have new ids.
                changes.progress[RULE, name] = {"place": place | {"meaning": []}}
                changes.progress[STATUS, name] = changes.progress[REFERENCE, name] = None
        return rules

    def _restore_baselines(self, changes: Changes, default: str | None = None) -> list[Baseline]:
        stored = self._store.progress(BASELINE)
        baselines = [
            Baseline(keys, self._store, self._book, stored.pop(keys.name, None))
            for keys in baseline_keys(self._config, default)
        ]
        changes.progress |= {(BASELINE, name): None for name in stored}
        return baselines

    def _advance(self, *, settle: bool) -> None:
        self.frontiers.advance("predictions", None, settle=settle)
        if self._join and "labels" in self._timelines and self._has_labels:
            self.frontiers.advance("labels", self._join.verdicts.latest, settle=settle)
            self._join.verdicts.closed_before = self.frontiers.of["labels"].closed_before

    def _close_everything(self) -> None:
        frontiers, length = self.frontiers.of, self._config.window_length or 1
        if frontiers["predictions"].closed_before != NO_TIME or not self._timelines:
            return
        frontiers["predictions"].close(end := self._end_of(*Kind))
        latest = self._join.verdicts.latest if self._join else None
        frontiers["labels"].close(end if latest is None else max(end, latest + length))
        # Where no rule names a baseline, a short file is measured against its first quarter.
        first = self._store.first_start(NO_TIME, end, COUNTED) or end
        span = min(baseline_length(None, length), max((end - first) // length // 4, 1) * length)
        self._baselines = self._restore_baselines(Changes(), format_duration(span))

    def _end_of(self, *kinds: Kind) -> int:
        """Of the last window, but for any that a record dated in the future has opened."""
        starts = self._store.latest_starts(1, latest_credible(now()), kinds)
        return starts[0] + (self._config.window_length or 1) if starts else NO_TIME

    def _limit(self, rule: Rule[Any]) -> int:
        limit = self.frontiers.of[rule.timeline].closed_before
        if self._is_replay and rule.keys.metric == "count":  # the last window may be cut short
            limit = min(
                limit, max(self._end_of(*COUNTED) - (self._config.window_length or 1), NO_TIME)
            )
        if self._join and rule.timeline == "labels":
            limit = min(limit, self._join.verdicts.earliest)
        return limit

    def _fold_labels(self, changes: Changes) -> bool:
        if (
            not self._join
            or self._join.verdicts.earliest >= self.frontiers.of["labels"].closed_before
        ):
            return False
        fold_labels(self._config, self._join, changes)
        return True

    def _answer_requests(self, changes: Changes) -> bool:
        requests = self._store.progress(REQUEST)
        for name, request in sorted(requests.items()):
            self._rebaseline(request["rules"], request["since"], changes)
            changes.progress[REQUEST, name] = None
        return bool(requests)
