"""How the monitor itself is doing. It is saved with each checkpoint, for readers elsewhere."""

from collections import Counter

import msgspec

from streamkpi.ingest.source import Batch
from streamkpi.state.clock import are_credible
from streamkpi.state.panes import OVERALL, Changes
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, SECOND, Times, now

FATES = (
    *("labelled", "unlabelled", "rejected", "filtered"),
    *("expired", "duplicate", "corrected", "unmatched", "matched"),
)

_KIND, _NAME = "vitals", "monitor"
_HEARTBEAT = 5 * SECOND
_SILENT_TOO_LONG = 60 * SECOND


class Lag(msgspec.Struct):
    behind: int | None  # None where the source does not say
    unit: str
    is_away: bool


class Health(msgspec.Struct):
    """Times are the wall clock's. Counts are since the store was made, whatever has expired."""

    saved_at: int | None = None
    changed_at: int | None = None  # of the last checkpoint that held more than these vitals
    heard_at: int | None = None  # of the last prediction that was counted
    last_event: int | None = None  # the latest of their own times
    is_open: bool = False
    lags: dict[str, Lag] = {}
    sums: dict[str, int] = {}
    # A label out of order can turn a repeat into a correction, but a counter must never fall.
    fates: dict[str, int] = {}

    @classmethod
    def of(cls, store: Store) -> "Health":
        return msgspec.convert(store.progress(_KIND).get(_NAME, {}), cls)

    @property
    def is_running(self) -> bool:
        """A monitor that was killed has had no chance to close."""
        return self.is_open and now() - (self.saved_at or 0) < _SILENT_TOO_LONG

    @property
    def predictions(self) -> int:
        return self.sums.get("predictions", 0)

    @property
    def pending(self) -> int:
        ended = ("labelled", "unlabelled", "expired")
        return self.predictions - sum(self.sums.get(fate, 0) for fate in ended)

    @property
    def early_labels(self) -> int:
        return self.sums.get("early", 0)


class HealthTracker:
    """The writer's side."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._saved = self._staged = Health.of(store)
        self._mature_before: int = store.progress("time").get("mature", NO_TIME)
        self._lags: dict[str, Lag] = {}
        self._is_open = False
        self._heard_at, self._last_event = self._saved.heard_at, self._saved.last_event

    def open(self) -> None:
        self._is_open = True

    def close(self) -> None:
        self._is_open = False

    def hear(self, batch: Batch) -> None:
        """Of a source's batch."""
        if batch.size or batch.total is not None or batch.is_away or batch.drained_at:
            behind = None if batch.total is None else max(batch.total - batch.done, 0)
            self._lags[batch.side] = Lag(behind, batch.unit, batch.is_away)

    def take(self, times: Times) -> None:
        """Of predictions that count. Another model's, like rejected ones, are no sign of life."""
        if len(times):
            self._heard_at = now()
        if len(times := times[are_credible(times, now())]):
            self._last_event = max(int(times.max()), self._last_event or NO_TIME)

    def stage(self, changes: Changes) -> None:
        """An idle monitor still writes now and then, to show that it is alive."""
        saved, time = self._saved, now()
        is_due = self._is_open and not 0 <= time - (saved.saved_at or 0) < _HEARTBEAT
        if not (changes or is_due or (self._is_open, self._lags) != (saved.is_open, saved.lags)):
            return
        sums = Counter(saved.sums)
        sums.update(self._news(changes))
        self._staged = Health(
            saved_at=time,
            changed_at=time if changes else saved.changed_at,
            heard_at=self._heard_at,
            last_event=self._last_event,
            is_open=self._is_open,
            lags=dict(self._lags),
            sums=dict(sums),
            fates={fate: max(sums[fate], saved.fates.get(fate, 0)) for fate in FATES},
        )
        changes.progress[_KIND, _NAME] = msgspec.to_builtins(self._staged)

    def saved(self, changes: Changes) -> None:
        self._saved = self._staged
        self._mature_before = changes.progress.get(("time", "mature"), self._mature_before)

    def _news(self, changes: Changes) -> Counter[str]:
        news = Counter(changes.outcomes)
        for panes in (changes.panes, changes.late):
            for pane in (pane for key, pane in panes.items() if key.field == OVERALL):
                labelled = int(pane.metrics.get("count"))
                news.update(predictions=pane.predictions, labelled=labelled)
                news["unlabelled"] += (
                    0 if self._store.config.labels else pane.predictions - labelled
                )
        # A label without a prediction is only early, until the wait of its own window is over.
        mature_before = changes.progress.get(("time", "mature"), self._mature_before)
        if mature_before > self._mature_before:
            with self._store.transaction():
                given_up = self._store.tallies(self._mature_before, mature_before)["unmatched"]
            news.update(early=-given_up, unmatched=given_up)
        for (start, fate), count in changes.tallies.items():
            if fate == "unmatched" and start >= mature_before:
                news["early"] += count
            elif fate in (*FATES, "overdue"):
                news["unmatched" if fate == "overdue" else fate] += count
        return news
