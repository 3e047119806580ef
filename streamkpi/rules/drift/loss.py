"""A drift rule on the loss. It also judges new slices by their peers, and hears surges."""

from collections.abc import Iterator

from streamkpi.alerts import provisional
from streamkpi.alerts.baseline_series import BaselineSeries, new_state
from streamkpi.alerts.drift_state import Sample, readings
from streamkpi.alerts.grouping import free_slot
from streamkpi.alerts.losses import Losses
from streamkpi.alerts.provisional import Canary, Peer
from streamkpi.alerts.surges import Surges, SurgeTerms
from streamkpi.config.rules import LOSS
from streamkpi.rules.drift.learning import Learning
from streamkpi.rules.drift.rule import DriftRule, Samples
from streamkpi.rules.drift.state import SeriesState
from streamkpi.rules.label_mix.mix import PREMATURE
from streamkpi.state.alerts import RuleStatus
from streamkpi.state.panes import Pane
from streamkpi.state.windows import Window
from streamkpi.times import NO_TIME


class LossRule(DriftRule):
    def _prepare(self) -> None:
        super()._prepare()
        assert self._loss
        self._is_zero_one, window = self._loss.is_zero_one, self._windows.length
        self._terms = SurgeTerms.of(window, self._baseline_length, is_zero_one=self._is_zero_one)

    def _from_reference(
        self, key: str, field: str, rivals: int, first: Sample | None = None
    ) -> SeriesState | None:
        pane = self._reference_pane(key)
        if not isinstance(losses := pane and self._sample(pane, field), Losses):
            return None
        drift = provisional.from_reference(None, losses, self._tolerance, rivals)
        return SeriesState(
            drift, basis="reference", events=losses.events, target_scale=losses.scale
        )

    def _may_fit(self, each: SeriesState, field: str, pane: Pane | None) -> bool:
        """Also a version that is gone before its baseline's time is up: the next need a peer."""
        has_lasted = (
            each.learning and each.learning.last - each.learning.windows[0] >= self._recovery
        )
        if has_lasted and self.config.by and each.basis != "reference":
            return True
        return super()._may_fit(each, field, pane)

    def _awaits_labels(self, key: str, each: SeriesState, start: int) -> bool:
        assert self._loss
        assert each.learning
        mix, span = self._label_mix, self._windows.span(start, start)
        if not mix or start >= each.learning.windows[0] + mix.wait:
            return False
        is_premature = mix.is_premature(self._loss.name, span.end)
        return is_premature or mix.skew(self._loss.name, self._slice(key), span).moves_loss

    def _fitted(self, series: BaselineSeries) -> SeriesState:
        each, losses = super()._fitted(series), next(series.series())
        assert each.drift
        each.surges, floor = Surges(), each.drift.cusums[0].limits.alert
        for count, mean in zip(losses.counts.tolist(), losses.means.tolist(), strict=True):
            each.surges.add(self._terms, count, mean, floor)
        return each

    def _evaluate(self, samples: dict[str, Samples], start: int) -> None:
        losses = {key: x for key, found in samples.items() if isinstance(x := found[LOSS], Losses)}
        if self.config.by and not self.config.detector:
            self._limit_canaries(losses)
        losses = self._fair(losses, start)
        limit, time = self._limit(), self._time_of(start)
        for key, sample in losses.items():
            each = self._state.series[key][LOSS]
            has_opened, resolved = self._update(key, LOSS, sample, start, limit)
            if resolved is not None:
                self._resolve_all(key, resolved)
            if has_opened:
                summary, value = self._wording.opening({LOSS: each}, self._windows.end_of(start))
                self._open(
                    key, time, summary, value=value, causes=self._causes_of(key, [LOSS], start)
                )
            if each.drift:
                self._follow_surges(key, sample, start, limit)
            if each.basis == "peers" and each.is_firing:  # it must not learn that as its normal
                each.learning = Learning()

    def _fair(self, losses: dict[str, Losses], start: int) -> dict[str, Losses]:
        """The same, less the rise that the mix of quick and slow labels accounts for."""
        assert self._loss
        name, span, series = self._loss.name, self._windows.span(start, start), self._state.series
        if not (mix := self._label_mix):
            self._state.is_premature = False
            return losses
        self._state.is_premature = mix.is_premature(name, span.end)
        fair = {}
        for key, sample in losses.items():
            each = series[key][LOSS]
            if self._state.is_premature and not each.is_firing:
                continue
            fair[key] = sample
            if each.drift and sample.mean > each.drift.cusums[0].limits.clear:
                ratio = mix.skew(name, self._slice(key), span).loss_ratio
                fair[key] = sample._replace(mean=sample.mean / max(ratio, 1))
        return fair

    def _statuses(self) -> Iterator[tuple[str, RuleStatus]]:
        for key, status in super()._statuses():
            each = self._state.series[key][LOSS]
            is_due = each.drift or (each.learning and each.learning.ends < self.cursor)
            is_held = self._state.is_premature and is_due and not each.is_firing
            yield key, {"state": "learning", "detail": PREMATURE} if is_held else status

    def _resolve_all(self, key: str, time: int) -> None:
        if surges := self._state.series[key][LOSS].surges:
            for plateau in surges.plateaus[1:]:
                self._resolve(key, plateau.calm_since if plateau.calm else time, plateau.slot)
            surges.plateaus = []
        self._resolve(key, time)

    def _limit_canaries(self, losses: dict[str, Losses]) -> None:
        """A slice that has come after the others is held to their loss, until it has its own."""
        series = self._state.series
        unlimited = {
            key: x for key in losses if (x := series[key][LOSS]).basis == "peers" or not x.drift
        }
        if not unlimited:
            return
        others = [x for x in self._state.each() if x.drift and x.basis != "peers"]
        peers = [
            Peer(x.events, x.drift.cusums[0].limits, x.target_scale) for x in others if x.drift
        ]
        peers, whole = peers + self._absent_peers(), self._reference_losses()
        among = (
            Canary.among(peers, self._tolerance, is_zero_one=self._is_zero_one) if peers else None
        )
        beside = Canary.beside(whole, self._tolerance) if whole else None
        began = min((x.baseline.start if x.baseline else NO_TIME for x in others), default=NO_TIME)
        for key, each in unlimited.items():
            if not (canary := among if among and self._is_new(each, began) else beside):
                continue
            each.events += losses[key].events
            each.target_scale += (
                (losses[key].scale - each.target_scale) * losses[key].events / each.events
            )
            limits = canary.limits_at(each.target_scale)
            each.basis, each.drift = "peers", each.drift or new_state([limits], None, [], 0, 1)
            each.drift.cusums[0].limits = limits

    def _is_new(self, each: SeriesState, began: int) -> bool:
        """Or else it may have been there since the others `began`, and is only rarer."""
        if not (learning := each.learning) or not (windows := learning.windows) or each.is_firing:
            return True
        delay = (windows[0] if learning.first is None else learning.first) - began
        is_frequent = len(windows) >= self._fewest and windows[-1] - windows[0] < delay
        return delay >= self._baseline_length or (is_frequent and delay >= self._recovery)

    def _reference_losses(self) -> Losses | None:
        whole = self._reference and self._sample(self._reference.overall, LOSS)
        return whole if isinstance(whole, Losses) else None

    def _absent_peers(self) -> list[Peer]:
        """The reference's slices that the stream has not had, such as the version before this."""
        slices = self._reference.panes if self._reference else {}
        keys = {which.key for which in slices if which.fields == self._segment}
        found = (
            self._from_reference(key, LOSS, 1) for key in sorted(keys - self._state.series.keys())
        )
        return [
            Peer(x.events, x.drift.cusums[0].limits, x.target_scale) for x in found if x and x.drift
        ]

    def _follow_surges(self, key: str, sample: Losses, start: int, limit: float) -> None:
        each, time, (count, (mean,)) = (
            self._state.series[key][LOSS],
            self._time_of(start),
            readings(None, sample),
        )
        assert each.drift
        surges = each.surges = each.surges or Surges()
        cusum = each.drift.cusums[0]
        surges.add(self._terms, count, mean, cusum.limits.alert)
        if not surges.plateaus:
            if each.is_firing:
                surges.follow(max(cusum.recent.mean, cusum.high.mean))
            return
        for plateau in surges.ended(self._terms, time):
            self._resolve(key, plateau.calm_since, plateau.slot)
        if (usual := surges.find(self._terms, cusum.limits, limit)) is None:
            return
        slot, present = free_slot([plateau.slot for plateau in surges.plateaus]), surges.present
        surges.begin(slot, usual)
        end = self._windows.end_of(start)
        summary, value = self._wording.surge(present, usual, end)
        first = self._store.panes.latest_starts(
            present.windows, end, self._kinds, self._slice(key)
        )[-1]
        spans = Window(max(2 * first - end, NO_TIME), first), Window(first, end)
        causes = self._causes.between(*spans, self._slice(key))
        self._open(key, time, summary, slot, kind="surge", value=value, causes=causes)
