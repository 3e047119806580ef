"""A drift or quality rule on the prediction or on features. Those that break together page once."""

from streamkpi.alerts import provisional
from streamkpi.alerts.drift_state import Sample
from streamkpi.alerts.fields.binning import Binning
from streamkpi.alerts.fields.quality import QualityChecks
from streamkpi.alerts.fields.sample import Census, FieldSample
from streamkpi.alerts.grouping import FieldGroup, free_slot, new_group
from streamkpi.analysis.sketch import are_alike
from streamkpi.config.patterns import in_natural_order
from streamkpi.config.rules import PREDICTION
from streamkpi.rules.drift.rule import DriftRule, Samples
from streamkpi.rules.drift.state import Episode, SeriesState


class FieldRule(DriftRule):
    def _prepare(self) -> None:
        super()._prepare()
        self._choose_reader = QualityChecks.of if self.config.quality else Binning.of

    def _from_reference(
        self, key: str, field: str, rivals: int, first: Sample
    ) -> SeriesState | None:
        pane = self._reference_pane(key)
        if not (pane and field in pane.sketches() and self._choose_reader):
            return None
        if not isinstance(sample := self._sample(pane, field), FieldSample):
            return None
        assert isinstance(first, FieldSample)
        if field == PREDICTION and not are_alike(sample.sketch, first.sketch):
            return None  # one has scores, and the other only classes
        vocabulary = self._baselines.vocabulary_of(field)
        reader = self._choose_reader(
            Census(sample.sketch, vocabulary, sample.positive_rate is not None)
        )
        drift = provisional.from_reference(reader, sample, self._tolerance, rivals)
        return SeriesState(drift, basis="reference", events=pane.predictions)

    def _evaluate(self, samples: dict[str, Samples], start: int) -> None:
        limit, time = self._limit(), self._time_of(start)
        self._close_unwatched(time)
        for key, found in samples.items():
            changes = {x: self._update(key, x, sample, start, limit) for x, sample in found.items()}
            opened = [field for field, (has_opened, _) in changes.items() if has_opened]
            series, groups = self._state.series[key], self._state.groups.pop(key, [])
            for group in list(groups):
                opened = self._join(key, group, opened, start)
                recoveries = [changes.get(field, (False, None))[1] for field in group.broken]
                group.broken = [x for x in group.broken if x in series and series[x].is_firing]
                group.grow_older()
                if not group.broken:
                    self._resolve(key, max(filter(None, recoveries), default=time), group.slot)
                    groups.remove(group)
            if opened:
                drifts = {field: each.drift for field, each in series.items() if each.drift}
                slot = free_slot([group.slot for group in groups])
                groups.append(group := new_group(opened, drifts, slot, time, limit))
                self._announce(key, group, start)
            if groups:
                self._state.groups[key] = groups

    def _close_unwatched(self, time: int) -> None:
        for key, groups in list(self._state.groups.items()):
            watched = self._state.series[key].keys()
            for group in [group for group in groups if watched.isdisjoint(group.broken)]:
                self._alerts.resolve(
                    self._identity(key, group.slot), time, "the removal of its fields"
                )
                groups.remove(group)
            if not groups:
                del self._state.groups[key]

    def _join(self, key: str, group: FieldGroup, opened: list[str], start: int) -> list[str]:
        """Adds the fields that broke with the group to its alert, and returns the others."""
        series = self._state.series[key]
        if late := [x for x in opened if (drift := series[x].drift) and group.takes(x, drift)]:
            group.broken += late
            listed = {
                x: series[x]
                for x in in_natural_order(group.broken)
                if x in series and series[x].episode
            }
            summary, _ = self._wording.opening(listed, self._windows.end_of(start))
            self._alerts.amend(self._identity(key, group.slot), summary, late)
        return [field for field in opened if field not in late]

    def _announce(self, key: str, group: FieldGroup, start: int) -> None:
        listed = {field: self._state.series[key][field] for field in in_natural_order(group.broken)}
        for each in listed.values():
            assert each.drift
            each.episode = each.episode or Episode.of(each.drift, each.drift.strongest())
        summary, value = self._wording.opening(listed, self._windows.end_of(start))
        causes = self._causes_of(key, self._wording.worst_first(listed), start)
        details = {"value": value, "causes": causes, "fields": list(listed)}
        self._open(key, self._time_of(start), summary, group.slot, **details)
