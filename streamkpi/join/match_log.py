"""The match log has the matches by the window of their label's time, as the rules read them.

A prediction counts in the window of its first label, and again wherever a correction changes it.
A window's matches are appended while it is open, and aggregated into panes once it has closed.
"""

import msgspec
import numpy as np

from streamkpi.accumulators.hash_index import grouped
from streamkpi.accumulators.histories import LOGGED
from streamkpi.config.rules import REJECTED
from streamkpi.config.schema import Config
from streamkpi.join.arrays import Items, WindowArrays, by_value
from streamkpi.join.pending import PendingWindows
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME

_MOST_TAKEN = 2**18
_MOST_WINDOWS = 16  # taken at once, since their rows share blocks
AS_IT_WAS = -1  # for `is_first`
_FIRST = np.dtype([("row", "<i8"), ("value", "<u8")])


class _LabelWindow(msgspec.Struct, array_like=True):
    number: int
    first_needed: int = END_OF_TIME  # the start of the earliest pending window with a row of it
    firsts: int = 0
    amendments: int = 0
    aggregated: int = 0


_WINDOWS: MapState[_LabelWindow] = MapState("label windows", _LabelWindow)


def needs_match_log(config: Config) -> bool:
    rules = config.alerts
    return any(rule.timeline(config) == "labels" and rule.metric != REJECTED for rule in rules)


class MatchLog:
    def __init__(self, store: Store, watermark: Watermark, pending: PendingWindows) -> None:
        self._watermark, self._pending = watermark, pending
        self._windows = {int(start): each for start, each in store.state.read(_WINDOWS).items()}
        self._next_number = max((each.number for each in self._windows.values()), default=0) + 1
        self._firsts = WindowArrays(store.blobs, "join_log", _FIRST)
        self._amendments = WindowArrays(store.blobs, "join_amendments", LOGGED)
        self._changed: set[int] = set()

    @property
    def earliest(self) -> int:
        return min(self._windows, default=END_OF_TIME)

    @property
    def latest(self) -> int | None:
        return max(self._windows, default=None)

    @property
    def first_needed(self) -> int:
        """The start of the first pending window whose rows the log still needs."""
        return min((each.first_needed for each in self._windows.values()), default=END_OF_TIME)

    @property
    def timeline(self) -> tuple[int, bool]:
        return self._watermark.label_timeline

    def add(self, logged: Items) -> None:
        if not len(logged):
            return
        valued = logged[logged["has_value"]] if not logged["has_value"].all() else logged
        self._pending.codes.keep(valued["row"], valued["value"])
        starts = self._pending.attribute_of(logged["row"], "start")
        for start, rows in by_value(logged["window"]):
            if (window := self._windows.get(start)) is None:
                window = self._windows[start] = _LabelWindow(self._next_number)
                self._next_number += 1
            self._changed.add(start)
            window.first_needed = min(window.first_needed, int(starts[rows].min()))
            if (amends := logged["is_amendment"][rows]).any():
                items = logged.take(rows[amends])
                window.amendments = self._amendments.append(window.number, window.amendments, items)
            firsts = np.empty(len(rows := rows[~amends]), _FIRST)
            firsts["row"], firsts["value"] = logged["row"][rows], logged["value"][rows]
            window.firsts = self._firsts.append(window.number, window.firsts, firsts)

    def take(self, before: int) -> Items:
        """Some more matches of the earliest windows that start before then."""
        taken, room = [], _MOST_TAKEN
        for start in sorted(each for each in self._windows if each < before)[:_MOST_WINDOWS]:
            if room > 0:
                taken.append(self._take(start, room))
                room -= len(taken[-1])
        return np.concatenate(taken)

    def drop_all(self) -> None:
        for start in list(self._windows):
            self._drop(start)

    def stage(self, delta: Delta) -> None:
        self._firsts.stage(delta.blobs)
        self._amendments.stage(delta.blobs)
        for start in self._changed:
            delta.put(_WINDOWS, str(start), self._windows.get(start))
        self._changed.clear()

    def committed(self) -> None:
        self._firsts.committed()
        self._amendments.committed()

    def _take(self, start: int, most: int) -> Items:
        window = self._windows[start]
        first, window.aggregated = window.aggregated, min(window.aggregated + most, window.firsts)
        self._changed.add(start)
        firsts = self._firsts.read(window.number, first, window.aggregated)
        matches = np.zeros(len(firsts), LOGGED)
        matches["window"], matches["row"], matches["value"] = start, firsts["row"], firsts["value"]
        amended = _folded(self._amendments.read(window.number, 0, window.amendments))
        is_settled = amended["is_first"] != AS_IT_WAS
        matches["has_value"] = ~np.isin(firsts["row"], amended["row"])
        matches["is_first"] = ~np.isin(firsts["row"], amended["row"][is_settled])
        if window.aggregated < window.firsts:
            return matches
        self._drop(start)
        amended["is_first"][~is_settled] = False
        return np.concatenate((matches, amended))

    def _drop(self, start: int) -> None:
        number = self._windows.pop(start).number
        self._changed.add(start)
        self._firsts.drop(number)
        self._amendments.drop(number)


def _folded(amendments: Items) -> Items:
    """Each row's last amendment, with the latest `is_first` that is not AS_IT_WAS."""
    order, edges = grouped(amendments["row"])
    ordered = amendments.take(order)
    folded = ordered.take(edges[1:] - 1)
    says = np.where(ordered["is_first"] == AS_IT_WAS, 0, np.arange(len(order)))
    last_word = np.maximum(np.maximum.accumulate(says)[edges[1:] - 1], edges[:-1])
    folded["is_first"] = ordered["is_first"][last_word]
    return folded
