"""Finds the slices of single fields that best explain a change in a loss between two periods."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np

from streamkpi.analysis.causes.breakdown import Breakdown, Slices, slices_of
from streamkpi.analysis.causes.finding import (
    MOST_CAUSES,
    Cause,
    Finding,
    Kind,
    Verdict,
    bits,
    rounded,
    strongest,
)
from streamkpi.analysis.causes.significance import gap_z, mix_effect, rate, rate_ratio_z, rate_z
from streamkpi.metrics.inputs.columns import Floats

_ALPHA = 0.1  # the probability that chance alone gives a cause
_MIN_OLD_EVENTS = 5  # events in the baseline, below which a slice may be new
_MIN_RECENT_EVENTS = 10
_SLIGHT = 0.1  # an unexplained rise below this share of the rate is not a decline
_CLEAR_Z = 2.0  # standard errors


def explain(before: Breakdown, after: Breakdown) -> Finding:
    """Tells a decline in some slices from a change in their mix. Both periods need events."""
    fields = [_FieldTests(each, before, after) for each in slices_of(before, after)]
    z_min = _critical_z(fields)
    declines = {each: list(each.declines(z_min)) for each in fields}
    causes = [cause for found in declines.values() for cause in found]
    rise, overall_z = after.rate - before.rate, _overall_z(before, after)
    mixes = {each: cause for each in fields if (cause := each.mix(z_min))}
    if not mixes:
        verdict: Verdict = "decline" if causes or overall_z > _CLEAR_Z else "unchanged"
        return Finding("improved" if overall_z < -_CLEAR_Z else verdict, strongest(causes), None)

    def explains_rise(effect: float) -> bool:
        left = rise - effect
        is_slight = left < min(rise / 3, _SLIGHT * (before.rate + effect))
        return is_slight or left * overall_z < _CLEAR_Z * rise

    field = max(mixes, key=lambda each: each.effect)
    mixed = before.rate + field.effect
    if explains_rise(field.effect):
        # A correlated field would seem to have declined, but at most to about this rate.
        most = (1 + 2 * _SLIGHT) * field.highest_rate
        causes = [x for x in causes if x in declines[field] or (x.after or 0) > most]
        verdict = "decline" if causes else "mix"
    else:
        # Panes are by one field at a time, so they do not show whether two shifts are the same.
        could_add_up = explains_rise(sum(each.effect for each in mixes))
        verdict = "unclear" if could_add_up and not causes else "decline"
    return Finding(verdict, strongest([*causes, *mixes.values()]), mixed)


def shifts(before: Breakdown, after: Breakdown, *, of_falls: bool = False) -> list[Cause]:
    """The slices whose share of the events has changed most, whatever their losses."""
    fields = [_FieldTests(each, before, after) for each in slices_of(before, after)]
    z_min = _critical_z(fields)
    return strongest([cause for each in fields if (cause := each.shift(z_min, of_falls=of_falls))])


def own_cause(segment: dict[str, str], before: Breakdown, after: Breakdown) -> Cause:
    """The cause for a rule that watches one slice, which is all that the periods hold."""
    gain = bits(_overall_z(before, after), after.events)
    rates = rounded(before.rate), rounded(after.rate)
    return Cause(None, None, "decline", gain, *rates, None, None, segment=segment)


class _FieldTests:
    """Tests each slice of one field against the rest of that field."""

    def __init__(self, slices: Slices, before: Breakdown, after: Breakdown) -> None:
        self._slices, self._old, self._new = slices, slices.before, slices.after
        self.tests = slices.tests
        self._dispersions = before.spread, after.spread
        self._all_old, self._all_new = slices.cells_before.sum(0), slices.cells_after.sum(0)
        self._old_rest = _rest(self._old, self._all_old)
        self._new_rest = _rest(self._new, self._all_new)
        self._old_share = self._old[:, 0] / self._all_old[0]
        self._new_share = self._new[:, 0] / self._all_new[0]
        # For a share, being in the slice takes the place of the loss.
        old = np.stack(np.broadcast_arrays(self._all_old[0], self._old[:, 0]), axis=1)
        new = np.stack(np.broadcast_arrays(self._all_new[0], self._new[:, 0]), axis=1)
        self._growth_z = rate_z(new, old, None)
        self._largest = after.largest
        self.effect, self._effect_error = mix_effect(
            slices.cells_before, slices.cells_after, before.spread
        )

    @property
    def highest_rate(self) -> float:
        """About the highest rate that any mix of its slices could give."""
        cells = self._slices.cells_before
        rates = rate(cells[cells[:, 0] >= _MIN_OLD_EVENTS])
        return float(rates.max(initial=rate(self._all_old)))

    def declines(self, z_min: float) -> Iterator[Cause]:
        """The slices that have got far worse than the rest, and new slices that are worse."""
        old, dispersions = self._old, self._dispersions
        # One huge loss does not make its slice a cause.
        new = np.maximum(self._new - [0, self._largest], 0)
        old_rest, new_rest = self._healthy_rests(new, z_min)
        tables = old, old_rest, new, new_rest
        is_new = (old[:, 0] < _MIN_OLD_EVENTS) & (self._growth_z > z_min)
        was = np.where(is_new | (old[:, 0] == 0), rate(old_rest), rate(old))
        rise, others = rate(new) - was, np.nan_to_num(rate(new_rest) - rate(old_rest))
        # An even rise, in points or in proportion, has no cause in any slice.
        stands_out = (rise > 2 * np.maximum(others, 0)) & (new[:, 0] >= _MIN_RECENT_EVENTS)
        is_high = rate_z(old, old_rest, dispersions[0]) > _CLEAR_Z
        stands_out &= ~is_high | (rate_ratio_z(*tables, dispersions) > _CLEAR_Z)
        as_new = np.minimum(rate_z(new, old_rest + new_rest, dispersions[1]), self._growth_z)
        z = np.where(stands_out, np.where(is_new, as_new, gap_z(*tables, dispersions)), 0)
        order = np.argsort(-z.round(9), kind="stable")
        for at in order[: 1 if self._slices.is_feature else MOST_CAUSES].tolist():
            if z[at] > z_min:
                yield self._cause(at, "new" if is_new[at] else "decline", z[at])

    def mix(self, z_min: float) -> Cause | None:
        """A shift that raised the rate: a high-loss slice grew, or a low-loss slice shrank."""
        old_rate, change = rate(self._all_old), rate(self._all_new) - rate(self._all_old)
        least = max(0.2 * change, 0.02 * old_rate, z_min * self._effect_error)
        if change <= 0 or self.effect <= least:
            return None
        excess_z = rate_z(self._old, self._old_rest, self._dispersions[0])
        z = np.minimum(np.abs(excess_z), np.abs(self._growth_z)) * (excess_z * self._growth_z > 0)
        is_high = (excess_z > 0) & (z > _CLEAR_Z)
        at = int(np.argmax((z * is_high if is_high.any() else z).round(9)))
        return self._cause(at, "mix", z[at])

    def _healthy_rests(self, new: Floats, z_min: float) -> tuple[Floats, Floats]:
        """If several slices have got worse, each is compared with those that have not."""
        is_broken = rate_z(new, self._old, self._dispersions[1]) > z_min
        if self._slices.is_feature or is_broken.sum() < 2:
            return self._old_rest, self._new_rest
        old_ok, new_ok = self._old[~is_broken].sum(0), self._new[~is_broken].sum(0)
        rise = rate(new[is_broken].sum(0)) - rate(self._old[is_broken].sum(0))
        if not rate(new_ok) - rate(old_ok) < rise / 4:
            return self._old_rest, self._new_rest
        rows = is_broken[:, None]
        return np.where(rows, old_ok, self._old_rest), np.where(rows, new_ok, self._new_rest)

    def shift(self, z_min: float, *, of_falls: bool) -> Cause | None:
        old, new = self._old_share, self._new_share
        is_large = np.abs(new - old) > np.maximum(0.1 * np.minimum(old, 1 - old), 0.005)
        # Of two slices that mirror each other, the one asked for wins.
        is_wanted = (self._growth_z < 0) == of_falls
        z = np.where(is_large, np.abs(self._growth_z).round(9) * (1 + 0.2 * is_wanted), 0)
        at = int(np.argmax(z))
        if not is_large[at] or abs(self._growth_z[at]) <= z_min:
            return None
        return self._cause(at, "shift", self._growth_z[at])

    def _cause(self, at: int, kind: Kind, z: float) -> Cause:
        shares = float(self._old_share[at]), float(self._new_share[at])
        rates = [rounded(rate(table[at])) for table in (self._old, self._new)]
        before, after = shares if kind == "shift" else rates
        name, gain = self._slices.name_of(at), bits(z, self._all_new[0])
        return Cause(
            self._slices.field, name["value"], kind, gain, before, after, *shares, name.get("range")
        )


def _overall_z(before: Breakdown, after: Breakdown) -> float:
    old, new = (np.array([[each.events, each.loss]]) for each in (before, after))
    spread = None if before.spread is None else max(before.spread, after.spread or 0)
    return float(rate_z(new, old, spread)[0])


def _rest(table: Floats, totals: Floats) -> Floats:
    rest = totals - table
    return np.where(rest > 1e-9 * totals, rest, 0)


def _critical_z(fields: list[_FieldTests]) -> float:
    """With a Bonferroni correction for the number of slices tested."""
    return NormalDist().inv_cdf(1 - _ALPHA / max(sum(each.tests for each in fields), 4))
