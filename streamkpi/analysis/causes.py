"""Which slices best explain the change in a loss between two periods, and in what way."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from streamkpi.analysis.contrasts import contrast, mix_effect, rate, surprise, unevenness
from streamkpi.analysis.slices import Breakdown, Slices, slices_of
from streamkpi.metrics.inputs.columns import Floats

Kind = Literal["decline", "change", "new", "mix", "shift"]
Verdict = Literal["decline", "mix", "unclear", "unchanged", "improved"]

_RISK = 0.1  # that chance alone gives a cause
MOST_CAUSES = 5
_LEAST_OF_THE_BEST = 0.1
_FEWEST_KNOWN = 5  # events in the baseline, below which a slice may be new
_FEWEST_RECENT = 10
_SLIGHT = 0.1  # of a rate: a rise that is left unexplained, and is no decline
_PLAIN = 2.0  # standard errors


class Cause(msgspec.Struct):
    field: str
    value: str
    kind: Kind
    gain: float  # bits for each recent event
    before: float | None  # its rates. For a shift, its shares
    after: float | None
    share_before: float | None
    share_after: float | None
    range: list[float | None] | None = None
    summary: str = ""

    def to_json(self) -> dict[str, Any]:
        return msgspec.structs.asdict(self)


class Finding(NamedTuple):
    verdict: Verdict
    causes: list[Cause]
    at_old_rates: float | None  # the loss that the new mix alone would give


def explain(before: Breakdown, after: Breakdown) -> Finding:
    """Both have events."""
    fields = [_Field(each, before, after) for each in slices_of(before, after)]
    bar = _bar(fields)
    declines = {each: list(each.declines(bar)) for each in fields}
    causes = [cause for found in declines.values() for cause in found]
    rise, sureness = after.rate - before.rate, _overall(before, after)
    mixes = {each: cause for each in fields if (cause := each.mix(bar))}
    if not mixes:
        verdict: Verdict = "decline" if causes or sureness > _PLAIN else "unchanged"
        return Finding("improved" if sureness < -_PLAIN else verdict, _best(causes), None)

    def leaves_little(effect: float) -> bool:
        left = rise - effect
        is_slight = left < min(rise / 3, _SLIGHT * (before.rate + effect))
        return is_slight or left * sureness < _PLAIN * rise

    field = max(mixes, key=lambda each: each.effect)
    mixed = before.rate + field.effect
    if leaves_little(field.effect):
        # A field that goes along with this one would seem to have declined, but only so far.
        most = (1 + 2 * _SLIGHT) * field.hardest
        causes = [x for x in causes if x in declines[field] or (x.after or 0) > most]
        verdict = "decline" if causes else "mix"
    else:
        # Panes are by one field at a time, so they do not show whether two shifts are the same.
        could_add_up = leaves_little(sum(each.effect for each in mixes))
        verdict = "unclear" if could_add_up and not causes else "decline"
    return Finding(verdict, _best([*causes, *mixes.values()]), mixed)


def shifts(before: Breakdown, after: Breakdown, *, of_falls: bool = False) -> list[Cause]:
    """The slices whose share of the events has changed most, whatever their losses."""
    fields = [_Field(each, before, after) for each in slices_of(before, after)]
    bar = _bar(fields)
    return _best([cause for each in fields if (cause := each.shift(bar, of_falls=of_falls))])


def own_cause(field: str, value: str, before: Breakdown, after: Breakdown) -> Cause:
    """For one slice, which is all that the periods hold."""
    gain = _bits(_overall(before, after), after.events)
    return Cause(
        field, value, "decline", gain, _figure(before.rate), _figure(after.rate), None, None
    )


class _Field:
    """Holds each slice against the rest of its field."""

    def __init__(self, slices: Slices, before: Breakdown, after: Breakdown) -> None:
        self._slices, self._old, self._new = slices, slices.before, slices.after
        self.tests = slices.tests
        self._spreads = before.spread, after.spread
        self._all_old, self._all_new = slices.cells_before.sum(0), slices.cells_after.sum(0)
        self._old_rest = _rest(self._old, self._all_old)
        self._new_rest = _rest(self._new, self._all_new)
        self._old_share = self._old[:, 0] / self._all_old[0]
        self._new_share = self._new[:, 0] / self._all_new[0]
        # For a share, being in the slice takes the place of the loss.
        old = np.stack(np.broadcast_arrays(self._all_old[0], self._old[:, 0]), axis=1)
        new = np.stack(np.broadcast_arrays(self._all_new[0], self._new[:, 0]), axis=1)
        self._growth = contrast(new, old, None)
        self._largest = after.largest
        self.effect, self._doubt = mix_effect(
            slices.cells_before, slices.cells_after, before.spread
        )

    @property
    def hardest(self) -> float:
        """About the highest rate that any mix of its slices could give."""
        cells = self._slices.cells_before
        rates = rate(cells[cells[:, 0] >= _FEWEST_KNOWN])
        return float(rates.max(initial=rate(self._all_old)))

    def declines(self, bar: float) -> Iterator[Cause]:
        """Those that have got worse by far more than the rest, and new ones that are worse."""
        old, spreads = self._old, self._spreads
        # One huge loss does not make its slice a cause.
        new = np.maximum(self._new - [0, self._largest], 0)
        old_rest, new_rest = self._sound_rests(new, bar)
        tables = old, old_rest, new, new_rest
        is_new = (old[:, 0] < _FEWEST_KNOWN) & (self._growth > bar)
        was = np.where(is_new | (old[:, 0] == 0), rate(old_rest), rate(old))
        rise, others = rate(new) - was, np.nan_to_num(rate(new_rest) - rate(old_rest))
        # An even rise, in points or in proportion, has no cause in any slice.
        stands_out = (rise > 2 * np.maximum(others, 0)) & (new[:, 0] >= _FEWEST_RECENT)
        is_hard = contrast(old, old_rest, spreads[0]) > _PLAIN
        stands_out &= ~is_hard | (unevenness(*tables, spreads) > _PLAIN)
        as_new = np.minimum(contrast(new, old_rest + new_rest, spreads[1]), self._growth)
        errors = np.where(stands_out, np.where(is_new, as_new, surprise(*tables, spreads)), 0)
        order = np.argsort(-errors.round(9), kind="stable")
        for at in order[: 1 if self._slices.is_feature else MOST_CAUSES].tolist():
            if errors[at] > bar:
                yield self._cause(at, "new" if is_new[at] else "decline", errors[at])

    def mix(self, bar: float) -> Cause | None:
        """Where its mix has raised the rate: a hard slice that grew, or an easy one that shrank."""
        usual, change = rate(self._all_old), rate(self._all_new) - rate(self._all_old)
        if change <= 0 or self.effect <= max(0.2 * change, 0.02 * usual, bar * self._doubt):
            return None
        hardness = contrast(self._old, self._old_rest, self._spreads[0])
        errors = np.minimum(np.abs(hardness), np.abs(self._growth)) * (hardness * self._growth > 0)
        is_hard = (hardness > 0) & (errors > _PLAIN)
        at = int(np.argmax((errors * is_hard if is_hard.any() else errors).round(9)))
        return self._cause(at, "mix", errors[at])

    def _sound_rests(self, new: Floats, bar: float) -> tuple[Floats, Floats]:
        """Where several values have broken, each is held against those that have not."""
        is_broken = contrast(new, self._old, self._spreads[1]) > bar
        if self._slices.is_feature or is_broken.sum() < 2:
            return self._old_rest, self._new_rest
        old_sound, new_sound = self._old[~is_broken].sum(0), self._new[~is_broken].sum(0)
        rise = rate(new[is_broken].sum(0)) - rate(self._old[is_broken].sum(0))
        if not rate(new_sound) - rate(old_sound) < rise / 4:
            return self._old_rest, self._new_rest
        rows = is_broken[:, None]
        return np.where(rows, old_sound, self._old_rest), np.where(rows, new_sound, self._new_rest)

    def shift(self, bar: float, *, of_falls: bool) -> Cause | None:
        old, new = self._old_share, self._new_share
        is_large = np.abs(new - old) > np.maximum(0.1 * np.minimum(old, 1 - old), 0.005)
        # Of two slices that mirror each other, the one asked for wins.
        is_wanted = (self._growth < 0) == of_falls
        errors = np.where(is_large, np.abs(self._growth).round(9) * (1 + 0.2 * is_wanted), 0)
        at = int(np.argmax(errors))
        if not is_large[at] or abs(self._growth[at]) <= bar:
            return None
        return self._cause(at, "shift", self._growth[at])

    def _cause(self, at: int, kind: Kind, errors: float) -> Cause:
        shares = float(self._old_share[at]), float(self._new_share[at])
        rates = [_figure(rate(table[at])) for table in (self._old, self._new)]
        before, after = shares if kind == "shift" else rates
        name, gain = self._slices.names[at], _bits(errors, self._all_new[0])
        return Cause(
            self._slices.field, name["value"], kind, gain, before, after, *shares, name.get("range")
        )


def _overall(before: Breakdown, after: Breakdown) -> float:
    old, new = (np.array([[each.events, each.loss]]) for each in (before, after))
    spread = None if before.spread is None else max(before.spread, after.spread or 0)
    return float(contrast(new, old, spread)[0])


def _rest(table: Floats, totals: Floats) -> Floats:
    rest = totals - table
    return np.where(rest > 1e-9 * totals, rest, 0)


def _figure(value: float) -> float | None:
    return None if math.isnan(value) else float(f"{value:.9g}")


def _bits(errors: float, events: float) -> float:
    return float(f"{errors**2 / (2 * math.log(2) * events):.9g}")


def _bar(fields: list[_Field]) -> float:
    return NormalDist().inv_cdf(1 - _RISK / max(sum(each.tests for each in fields), 4))


def _best(causes: list[Cause]) -> list[Cause]:
    causes = sorted(causes, key=lambda cause: (-cause.gain, cause.field, cause.value))
    return [x for x in causes[:MOST_CAUSES] if x.gain >= _LEAST_OF_THE_BEST * causes[0].gain]
