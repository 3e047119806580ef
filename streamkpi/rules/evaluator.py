"""Runs every rule over the windows that have closed. For the engine's thread."""

import time
from typing import Any, get_args

from msgspec.structs import replace

from streamkpi.config.rules import LOSS, RuleConfig, baseline_length
from streamkpi.config.schema import Side
from streamkpi.join.interface import Join
from streamkpi.query.estimates import restart_calibration
from streamkpi.rules.baselines import Baselines
from streamkpi.rules.drift.field_baselines import FieldBaseline, field_configs
from streamkpi.rules.drift.fields import FieldRule
from streamkpi.rules.drift.loss import LossRule
from streamkpi.rules.drift.rule import DriftRule
from streamkpi.rules.label_mix.mix import LabelMix
from streamkpi.rules.outbox import Outbox
from streamkpi.rules.rebaseline import REQUESTS, RebaselineRequest
from streamkpi.rules.registry import AlertRegistry
from streamkpi.rules.rounds import Round
from streamkpi.rules.router import Router
from streamkpi.rules.rule import RULES, Rule, RuleContext
from streamkpi.rules.silence import SilenceRule
from streamkpi.rules.snapshots import Snapshots
from streamkpi.rules.threshold.rule import ThresholdRule
from streamkpi.rules.threshold.whole_file import judge_whole_file
from streamkpi.rules.window_rule import WindowRule
from streamkpi.state.alerts import RULE_LAGS, RULE_STATUSES
from streamkpi.state.baselines import field_owner, rule_owner
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.state.panes import COUNTED, PaneKind
from streamkpi.state.watermark import Watermark
from streamkpi.state.windows import ALL_TIME, Window
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, Times, format_duration, latest_credible, now

_SECONDS_A_STEP, _SECONDS_A_SERIES, _LONGEST_STEP = 0.25, 0.002, 2
_SECONDS_FOR_A_BACKLOG = 10
_REST_AFTER_REREADING = 3  # times as long as it took


class RuleEvaluator(Checkpointed):
    def __init__(self, store: Store, watermark: Watermark, join: Join, delta: Delta) -> None:
        self._store, self._watermark, self._join = store, watermark, join
        self._is_report = store.config.is_report
        self.outbox = Outbox(store)
        self._router = Router(store, self.outbox)
        self._registry, self._baselines = AlertRegistry(store, self._router), Baselines(store)
        self.outbox.firing = self._router.firing_by_target()
        self._round = Round()
        self._context = RuleContext(
            store, self._registry, self._baselines, self._round, LabelMix(store)
        )
        self._rules = self._restore_rules(delta)
        self._field_baselines = self._restore_field_baselines(delta)
        self._silences = [rule for rule in self._rules if isinstance(rule, SilenceRule)]
        self._window_rules = [rule for rule in self._rules if isinstance(rule, WindowRule)]
        self._rested_at, self.lags = 0.0, store.state.get(RULE_LAGS)
        self._timelines = {rule.timeline for rule in self._all_rules}

    @property
    def firing_rules(self) -> list[str]:
        """Those with an alert that has been announced. For any thread."""
        return self._registry.firing_rules

    def keep_quiet(self) -> None:
        """For a backfill. It announces nothing, and its records end no silence."""
        self._registry.is_quiet, self._silences = True, []

    def on_predictions(self, times: Times) -> None:
        for rule in self._silences if len(times) else ():
            rule.on_predictions(times)

    def close_windows(self, *, settle: bool = False) -> None:
        """Moves the rules' timelines on to the watermark."""
        if self._is_report or not self._timelines:
            return
        self._watermark.advance("predictions", None, settle=settle)
        if "labels" in self._timelines and self._has_label_time:
            self._watermark.advance("labels", self._join.latest_label_window, settle=settle)

    def evaluate(self, delta: Delta, *, settle: bool) -> bool:
        """Takes the rules a short step on. False if none has work. All else must be saved."""
        self.close_windows(settle=settle)
        if self._is_report:
            self._close_every_window(delta)
        elif self._rules:
            self._router.read_mutes()
        if "mature" in self._timelines:
            mature, final = self._watermark.timelines["mature"], self._join.final_before
            mature.reach(final)
            mature.close(min(final, self._end_of(*COUNTED)))
        if self._answer_requests(delta):
            return True
        has_worked = False
        for rule in self._all_rules:
            if rule.cursor > (closed := self._watermark.closed_before(rule.timeline)):
                rule.rewind(closed)
        # Labels that are aggregated now reach the rules only after the next checkpoint.
        limits = [(rule, self._limit(rule)) for rule in self._all_rules]
        # All state is saved after each step, which must not come to cost more than the step.
        series = sum(rule.series_count for rule in self._rules if isinstance(rule, DriftRule))
        end = time.monotonic() + min(
            max(series * _SECONDS_A_SERIES, _SECONDS_A_STEP), _LONGEST_STEP
        )
        while time.monotonic() < end:
            has_aggregated = self._join.aggregate_label_time(delta)
            with self._round.of(self._all_rules):
                steps = [rule.step(limit) for rule, limit in limits]
            if not (has_aggregated or any(steps)):
                break
            has_worked = True
        return self._reread(dict(limits), settle=settle) or has_worked

    def announce(self, *, is_expiring: bool, is_ending: bool = False) -> bool:
        """Opens the alerts of silence, and announces what is firing. False if there is no news."""

        def is_current(name: str) -> bool:
            rule, watermark = rules[name], self._watermark
            is_busy = is_expiring and rule.timeline == "mature"
            return isinstance(rule, SilenceRule) or (
                rule.cursor >= watermark.closed_before(rule.timeline)
                and watermark.is_current(rule.timeline, is_busy=is_busy, is_ending=is_ending)
            )

        if self._is_report or self._registry.is_quiet:
            return False
        rules = {rule.config.name: rule for rule in self._rules}
        for silence in self._silences:
            silence.check_wall_clock(is_listening=self._watermark.feeds.are_listening())
        self._router.review(is_current)
        return self._registry.announce(is_current)

    def finish_report(self, delta: Delta) -> None:
        """Without windows, no rule has run."""
        if self._store.windows.is_global:
            for rule in self._store.config.alerts:
                delta.put(
                    RULE_STATUSES, rule.name, judge_whole_file(rule, self._store, self._baselines)
                )

    def needs_from(self) -> int:
        """The start of the first window that must not expire yet."""
        # Until label time begins, nothing is stored by it.
        begun = (x for x in self._all_rules if x.timeline != "labels" or self._has_label_time)
        rereading = (rule.rereads_from for rule in self._window_rules)
        return min([END_OF_TIME, *(rule.needs_from() for rule in begun), *rereading])

    def stage(self, delta: Delta) -> None:
        if "labels" in self._timelines:
            self._context.label_mix.note_changes(delta)
        for part in (*self._all_rules, self._baselines, self._registry, self._router, self.outbox):
            part.stage(delta)
        if not self._is_report and (lags := self._lags()) != self.lags:
            delta.set(RULE_LAGS, lags)
            self.lags = lags

    def committed(self) -> None:
        self.outbox.committed()

    @property
    def _all_rules(self) -> list[Rule[Any]]:
        return [*self._field_baselines, *self._rules]  # a rule on `psi` reads the former

    @property
    def _has_label_time(self) -> bool:
        """Label time begins with the first match, so that labels read afterwards keep theirs."""
        return (
            self._join.latest_label_window is not None
            or self._watermark.closed_before("labels") != NO_TIME
            or any(rule.needs_no_labels for rule in self._rules if rule.timeline == "labels")
        )

    def _lags(self) -> dict[str, int]:
        if not self._window_rules:
            return {}
        with self._store.transaction():
            first = self._store.panes.first_start(ALL_TIME) or END_OF_TIME
        closed_before = self._watermark.closed_before
        return {
            rule.config.name: max(closed_before(rule.timeline) - max(rule.cursor, first), 0)
            for rule in self._window_rules
        }

    def _reread(self, limits: dict[Rule[Any], int], *, settle: bool) -> bool:
        """Reads again the windows that late records have changed, in a share of the time."""
        watermark, start, has_worked = self._watermark, time.monotonic(), False
        # A backlog would only change them again.
        patience = _SECONDS_FOR_A_BACKLOG if watermark.feeds.has_backlog(*get_args(Side)) else 0
        if not settle and start < self._rested_at + patience:
            return False
        busy = self._window_rules
        while busy and time.monotonic() < start + _SECONDS_A_STEP:
            with self._round.of([copy for rule in busy if (copy := rule.rereader())]):
                busy = [x for x in busy if x.reread(limits[x], watermark.closed_before(x.timeline))]
            has_worked |= bool(busy)
        for rule in self._window_rules:
            closed = watermark.closed_before(rule.timeline)
            is_current = watermark.is_current(rule.timeline, is_busy=False, is_ending=settle)
            if is_current and rule.cursor >= closed > NO_TIME:
                rule.note_caught_up()
        self._rested_at = start + (1 + _REST_AFTER_REREADING) * (time.monotonic() - start)
        return has_worked

    def _restore_rules(self, delta: Delta) -> list[Rule[Any]]:
        stored = self._store.state.read(RULES)
        rules: list[Rule[Any]] = []
        for config in () if self._store.windows.is_global else self._store.config.alerts:
            rules.append(_kind_of(config)(config, self._context, stored.pop(config.name, None)))
        for name, removed in stored.items():
            if removed.fingerprint:
                self._registry.close_all(name, removed.cursor, "the removal of the rule")
                self._baselines.release(rule_owner(name))
                delta.put(RULE_STATUSES, name, None)
                # Its record stays, so that if the rule comes back its alerts have new ids.
                delta.put(RULES, name, replace(removed, fingerprint=[], state={}, snapshots=[]))
                snapshots = Snapshots(self._store, name, removed.snapshots)
                snapshots.marks = []
                snapshots.stage(delta)
        return rules

    def _restore_field_baselines(
        self, delta: Delta, span: str | None = None
    ) -> list[FieldBaseline]:
        stored = self._store.state.read(FieldBaseline.RECORDS)
        baselines = [
            FieldBaseline(config, self._context, stored.pop(config.name, None))
            for config in field_configs(self._store, span)
        ]
        for removed in stored:
            self._baselines.release(field_owner(removed))
            delta.put(FieldBaseline.RECORDS, removed, None)
        return baselines

    def _close_every_window(self, delta: Delta) -> None:
        timelines, windows = self._watermark.timelines, self._store.windows
        if timelines["predictions"].closed_before != NO_TIME or not self._timelines:
            return
        timelines["predictions"].close(end := self._end_of(*PaneKind))
        latest = self._join.latest_label_window
        timelines["labels"].close(end if latest is None else max(end, windows.end_of(latest)))
        if windows.is_global:
            return
        # Where no rule names a baseline, a short file is measured against its first quarter.
        first = self._store.panes.first_start(Window(NO_TIME, end)) or end
        quarter = max(windows.count_in(end - first) // 4, 1) * windows.length
        span = format_duration(min(baseline_length(None, windows.length), quarter))
        self._field_baselines = self._restore_field_baselines(delta, span)

    def _end_of(self, *kinds: PaneKind) -> int:
        """The end of the last window, but for any that a record dated in the future has opened."""
        starts = self._store.panes.latest_starts(1, latest_credible(now()), kinds)
        return self._store.windows.end_of(starts[0]) if starts else NO_TIME

    def _limit(self, rule: Rule[Any]) -> int:
        """The rule may read the windows that start before this."""
        limit = self._watermark.closed_before(rule.timeline)
        if rule.config.is_estimate and self._watermark.feeds.has_backlog("labels"):
            return rule.cursor  # its calibration needs them
        if self._is_report and isinstance(rule, ThresholdRule) and rule.needs_whole_windows:
            # The last window may be cut short.
            last = self._store.windows.start_of(self._watermark.clock.horizon())
            limit = min(limit, max(last, NO_TIME))
        return min(limit, self._join.label_panes_before) if rule.timeline == "labels" else limit

    def _answer_requests(self, delta: Delta) -> bool:
        requests = self._store.state.read(REQUESTS)
        for name in sorted(requests):
            self._rebaseline(requests[name], delta)
            delta.put(REQUESTS, name, None)
        return bool(requests)

    def _rebaseline(self, request: RebaselineRequest, delta: Delta) -> None:
        learners = [rule.config for rule in self._rules if rule.config.has_baseline]
        names = request.rules or [config.name for config in learners]

        def moves(field: str) -> bool:
            """Whether its rules are all among those named, or else every rule is."""
            own = [x for x in learners if x.watches(field)]
            return all(x.name in names for x in own or learners) and bool(learners or not names)

        chosen = [rule for rule in self._rules if rule.config.name in names]
        chosen += [each for each in self._field_baselines if moves(each.config.name)]
        present, since = self._watermark.clock.furthest("predictions"), request.since
        if moves(LOSS) and self._store.schema.has_estimates:
            start = max(self._store.windows.start_of(present), NO_TIME)
            declined = self._baselines.reference.version if self._baselines.reference else ""
            restart_calibration(start if since is None else since, declined, delta)
            chosen += [x for x in self._rules if x.config.is_estimate and x not in chosen]
        for rule in chosen:
            closed = self._watermark.closed_before(rule.timeline)
            rule.rebaseline(closed if since is None else since, present)


def _kind_of(config: RuleConfig) -> type[Rule[Any]]:
    if config.silence or config.metric:
        return SilenceRule if config.silence else ThresholdRule
    return LossRule if config.drift == LOSS else FieldRule
