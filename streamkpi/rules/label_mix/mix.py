"""The mix of labels that the rules on label time see.

Where the delay depends on the outcome, a window's labels are a fair sample only under steady
traffic. A new stream, a new slice or a rise in traffic gives too many of the quick ones, and a
fall gives too many of the slow ones.
"""

from streamkpi.rules.label_mix.history import LabelHistory, Skew
from streamkpi.rules.label_mix.traffic import Traffic
from streamkpi.state.checkpoint import Delta
from streamkpi.state.panes import PaneKind
from streamkpi.state.windows import Slice, Window
from streamkpi.store.store import Store
from streamkpi.times import DAY

PREMATURE = (
    "It waits for slower labels, since those so far may not be a fair sample of the predictions. "
    "If no others will come, set mature = false."
)

_USUAL_WAIT, _LONGEST_WAIT, _LONGEST_WITHOUT_WAIT = 14 * DAY, 366 * DAY, 60 * DAY
_STEPS = 8  # a history is read again once it has moved on by about one such part of its length
_MOST_KEPT = 8


class LabelMix:
    """Shared by the rules. Its answers depend on the stored windows alone."""

    def __init__(self, store: Store) -> None:
        self._store, self._windows, self._traffic = store, store.windows, Traffic(store)
        self.wait = min(store.config.wait_length or _USUAL_WAIT, _LONGEST_WAIT)
        longest = self.wait if store.config.wait_length else _LONGEST_WITHOUT_WAIT
        self._longest = self._windows.count_in(longest) + 2
        self._histories: dict[tuple[str, int, int], LabelHistory] = {}
        self._ages: dict[int, int | None] = {}

    def is_premature(self, loss: str, end: int) -> bool:
        """Whether the stream is too young at this time for its labels to stand for the rest."""
        number = self._windows.number_of(end)
        if (age := self._age(number)) is None:
            return False
        history = self._history(loss, *self._span(number))
        if history.is_empty:  # the first labels may have come since it ended
            history = self._history(loss, number - age, number)
        return history.is_premature

    def skew(self, loss: str, which: Slice, span: Window) -> Skew:
        first, end = map(self._windows.number_of, span)
        return self._history(loss, *self._span(end)).skew(which, first, end)

    def has_new_outputs(self, loss: str, which: Slice, span: Window) -> bool:
        """Whether the model itself has changed, which no mix of labels can account for."""
        first, end = map(self._windows.number_of, span)
        return self._history(loss, *self._span(end)).has_new_outputs(which, first, end)

    def long_run(self, end: int) -> Window:
        """The span of the labels that it learns from at this time."""
        return self._windows.numbered(*self._span(self._windows.number_of(end)))

    def note_changes(self, delta: Delta) -> None:
        for kind, start in {(key.kind, key.start) for key in delta.panes}:
            if kind == PaneKind.FINAL:
                self._traffic.forget(start)
            if kind != PaneKind.PROVISIONAL and (self._histories or self._ages):
                number = self._windows.number_of(start)
                self._histories = {x: y for x, y in self._histories.items() if x[2] <= number}
                self._ages = {x: y for x, y in self._ages.items() if x <= number}

    def _age(self, end: int) -> int | None:
        if end not in self._ages:
            most = self._windows.count_in(self.wait)
            self._ages = {end: self._traffic.age(end, most)}
        return self._ages[end]

    def _span(self, end: int) -> tuple[int, int]:
        if (age := self._age(end)) is not None:
            return end - age, end - age % (1 << max((age // _STEPS).bit_length() - 1, 0))
        length = self._windows.count_in(max(2 * self.wait, _USUAL_WAIT))
        last = end - end % max(self._windows.count_in(self.wait) // _STEPS, length // 64, 1)
        return last - length, last

    def _history(self, loss: str, first: int, end: int) -> LabelHistory:
        if (key := (loss, first, end)) not in self._histories:
            self._traffic.keep_from(2 * first - end - self._longest)
            self._histories = dict(list(self._histories.items())[1 - _MOST_KEPT :])
            self._histories[key] = LabelHistory(self._store, self._traffic, *key, self._longest)
        return self._histories[key]
