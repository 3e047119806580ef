"""Which slices best explain the change in a loss between two periods, and in what way."""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from streamkpi.analysis import information
from streamkpi.analysis.slices import Breakdown, Slices, slices_of
from streamkpi.metrics.columns import Floats

Kind = Literal["decline", "change", "new", "mix", "shift"]
Verdict = Literal["decline", "mix", "unchanged"]

_RISK = 0.1  # that chance alone gives a cause
_MOST_CAUSES = 5
_LEAST_OF_THE_BEST = 0.1
_FEWEST_KNOWN = 5  # events in the baseline, below which a slice may be new
_PLAIN = 2.0  # standard errors
# How far a baseline's slices stand from the rest, in an event's standard deviations, and how often.
_DISTANCES = np.array([0, 0.1, 0.2, 0.4, 0.8, 1.6])
_ODDS = np.array([0.7, 0.08, 0.08, 0.08, 0.04, 0.02])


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
    mixes = {each: cause for each in fields if (cause := each.mix(bar))}
    surprise = _overall(before, after)
    causes = [cause for found in declines.values() for cause in found]
    if not mixes:
        return Finding(
            "decline" if causes or surprise > _PLAIN else "unchanged", _best(causes), None
        )
    field = max(mixes, key=lambda each: each.at_old_rates)
    rise = after.rate - before.rate
    unexplained = (after.rate - field.at_old_rates) / rise if rise > 0 else 0
    if not declines[field] and (unexplained < 1 / 3 or unexplained * surprise < _PLAIN):
        # A field that goes along with this one would seem to have declined.
        return Finding("mix", _best(list(mixes.values())), field.at_old_rates)
    return Finding("decline", _best([*causes, *mixes.values()]), field.at_old_rates)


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
        self._growth = _contrast(new, old, None)

    @property
    def at_old_rates(self) -> float:
        old, new = self._slices.cells_before, self._slices.cells_after
        rates = np.where(old[:, 0] > 0, _rate(old), _rate(self._all_old))
        return float(rates @ new[:, 0] / self._all_new[0])

    def declines(self, bar: float) -> Iterator[Cause]:
        """Those that have got worse by far more than the rest, and new ones that are worse."""
        old, new, old_rest, new_rest = self._old, self._new, self._old_rest, self._new_rest
        is_new = (old[:, 0] < _FEWEST_KNOWN) & (self._growth > bar)
        was = np.where(is_new | (old[:, 0] == 0), _rate(old_rest), _rate(old))
        rise, others = _rate(new) - was, np.nan_to_num(_rate(new_rest) - _rate(old_rest))
        # An even rise, in points or in proportion, has no cause in any slice.
        is_hard = _contrast(old, old_rest, self._spreads[0]) > _PLAIN
        stands_out = (rise > 2 * np.maximum(others, 0)) & (~is_hard | (self._unevenness() > _PLAIN))
        as_new = np.minimum(_contrast(new, old_rest + new_rest, self._spreads[1]), self._growth)
        surprise = np.where(stands_out, np.where(is_new, as_new, self._surprise()), 0)
        order = np.argsort(-surprise.round(9), kind="stable")
        for at in order[: 1 if self._slices.is_feature else _MOST_CAUSES].tolist():
            if surprise[at] > bar:
                yield self._cause(at, "new" if is_new[at] else "decline", surprise[at])

    def mix(self, bar: float) -> Cause | None:
        """A hard slice that has grown, or else an easy one that has shrunk."""
        hardness = _contrast(self._old, self._old_rest, self._spreads[0])
        effect = (self._new_share - self._old_share) * (_rate(self._old) - _rate(self._old_rest))
        change = _rate(self._all_new) - _rate(self._all_old)
        surprise = np.minimum(np.abs(hardness), np.abs(self._growth))
        least = max(0.2 * change, 0.02 * _rate(self._all_old))
        fits = (np.nan_to_num(effect) > least) & (surprise > bar)
        fits &= (hardness > 0) | ~(fits & (hardness > 0)).any()
        if change <= 0 or not fits.any():
            return None
        at = int(np.argmax(np.where(fits, surprise, 0).round(9)))
        return self._cause(at, "mix", surprise[at])

    def shift(self, bar: float, *, of_falls: bool) -> Cause | None:
        old, new = self._old_share, self._new_share
        is_large = np.abs(new - old) > np.maximum(0.1 * np.minimum(old, 1 - old), 0.005)
        # Of two slices that mirror each other, the one asked for wins.
        is_wanted = (self._growth < 0) == of_falls
        surprise = np.where(is_large, np.abs(self._growth).round(9) * (1 + 0.2 * is_wanted), 0)
        at = int(np.argmax(surprise))
        if not is_large[at] or abs(self._growth[at]) <= bar:
            return None
        return self._cause(at, "shift", self._growth[at])

    def _unevenness(self) -> Floats:
        """By how many standard errors each slice has risen more than the rest, in proportion."""
        tables = np.stack((self._new, self._old, self._new_rest, self._old_rest))
        events = tables[..., 0] + 1
        rates = (tables[..., 1] + _rate(self._all_old + self._all_new)) / events + 1e-300
        spreads = 1 / rates - 1 if self._spreads[0] is None else max(x or 0 for x in self._spreads)
        doubt = np.sqrt(np.maximum((spreads / events).sum(axis=0), 1e-12))
        unevenness: Floats = np.array([1, -1, -1, 1]) @ np.log(rates) / doubt
        return unevenness

    def _surprise(self) -> Floats:
        """How much further above the rest each slice is than its baseline leads one to expect.

        Most slices are like the rest, so a slight difference in the baseline is mostly luck.
        """
        old_noise, new_noise = _noise(self._old, self._old_rest), _noise(self._new, self._new_rest)
        was = _contrast(self._old, self._old_rest, self._spreads[0]) * np.sqrt(old_noise)
        now = _contrast(self._new, self._new_rest, self._spreads[1]) * np.sqrt(new_noise)
        variances = _DISTANCES**2 + old_noise[:, None]
        fit = np.log(_ODDS) - (np.log(variances) + was[:, None] ** 2 / variances) / 2
        odds = np.exp(fit - fit.max(axis=1, keepdims=True))
        odds /= odds.sum(axis=1, keepdims=True)
        trust = _DISTANCES**2 / variances
        means = trust * was[:, None]
        expected = (odds * means).sum(axis=1)
        doubts = trust * old_noise[:, None] + (means - expected[:, None]) ** 2
        surprise: Floats = (now - expected) / np.sqrt(new_noise + (odds * doubts).sum(axis=1))
        return surprise

    def _cause(self, at: int, kind: Kind, surprise: float) -> Cause:
        shares = float(self._old_share[at]), float(self._new_share[at])
        rates = [_figure(_rate(table[at])) for table in (self._old, self._new)]
        before, after = shares if kind == "shift" else rates
        name, gain = self._slices.names[at], _bits(surprise, self._all_new[0])
        return Cause(
            self._slices.field, name["value"], kind, gain, before, after, *shares, name.get("range")
        )


def _contrast(first: Floats, second: Floats, spread: float | None) -> Floats:
    """By how many standard errors the first rate is above the second: the root of the G statistic.

    Losses other than 0 and 1 are taken to scatter in proportion to their mean.
    """
    tables = np.stack((first, second), axis=1)
    events, losses = tables[..., 0], tables[..., 1]
    if spread is None:
        counts = np.stack((np.maximum(events - losses, 0), losses), axis=2)
        statistic = 2 * math.log(2) * events.sum(axis=1) * information.gain(counts)
    else:
        mean = np.nan_to_num(_rate(tables.sum(axis=1)))[:, None] + 1e-300
        ratios = (losses / mean + 0.5) / (events + 0.5)  # no slice's mean is taken for 0
        statistic = 2 * (events * (ratios - 1 - np.log(ratios))).sum(axis=1) / max(spread, 1e-6)
    sign = np.sign(np.nan_to_num(_rate(first) - _rate(second)))
    contrast: Floats = sign * np.sqrt(np.maximum(statistic, 0))
    return contrast


def _overall(before: Breakdown, after: Breakdown) -> float:
    old, new = (np.array([[each.events, each.loss]]) for each in (before, after))
    spread = None if before.spread is None else max(before.spread, after.spread or 0)
    return float(_contrast(new, old, spread)[0])


def _noise(first: Floats, second: Floats) -> Floats:
    return 1 / np.maximum(first[:, 0], 1e-6) + 1 / np.maximum(second[:, 0], 1e-6)


def _rest(table: Floats, totals: Floats) -> Floats:
    rest = totals - table
    return np.where(rest > 1e-9 * totals, rest, 0)


def _rate(table: Floats) -> Any:
    """NaN without events."""
    return table[..., 1] / np.where(table[..., 0] > 0, table[..., 0], np.nan)


def _figure(value: float) -> float | None:
    return None if math.isnan(value) else float(f"{value:.9g}")


def _bits(surprise: float, events: float) -> float:
    return float(f"{surprise**2 / (2 * math.log(2) * events):.9g}")


def _bar(fields: list[_Field]) -> float:
    return NormalDist().inv_cdf(1 - _RISK / max(sum(each.tests for each in fields), 4))


def _best(causes: list[Cause]) -> list[Cause]:
    causes = sorted(causes, key=lambda cause: (-cause.gain, cause.field, cause.value))
    return [x for x in causes[:_MOST_CAUSES] if x.gain >= _LEAST_OF_THE_BEST * causes[0].gain]
