"""Tracks how the monitor itself is doing, and saves that with each checkpoint for queries."""

from collections import Counter

from streamkpi.ingest.source import Batch
from streamkpi.join.interface import Join
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.state.clock import StreamClock
from streamkpi.state.panes import PaneKind
from streamkpi.state.progress import HEALTH, OUTCOMES, Health, Lag
from streamkpi.state.windows import OVERALL, Window
from streamkpi.store.store import Store
from streamkpi.times import NO_TIME, SECOND, Times, now

HEARTBEAT = 5 * SECOND


class HealthTracker(Checkpointed):
    def __init__(self, store: Store, join: Join, clock: StreamClock) -> None:
        self._clock = clock
        self._store, self._join, self._mature_before = store, join, join.mature_before
        self._saved = self._staged = saved = store.state.get(HEALTH)
        self._last_prediction_at, self._last_event = saved.last_prediction_at, saved.last_event
        self._slowest = 0
        self._lags: dict[str, Lag] = {}
        self._is_open, self._failure = False, saved.failure

    def open(self) -> None:
        self._is_open, self._failure = True, None

    def slow_down(self, between_beats: int) -> None:
        self._slowest = between_beats

    def fail(self, error: str) -> None:
        self._failure = error

    def close(self) -> None:
        self._is_open = False

    def on_batch(self, batch: Batch) -> None:
        if batch.size or batch.total is not None or batch.is_unavailable or batch.drained_at:
            behind = None if batch.total is None else max(batch.total - batch.done, 0)
            self._lags[batch.side] = Lag(behind, batch.unit, batch.is_unavailable)

    def on_predictions(self, times: Times) -> None:
        """Only those that count: another model's, like rejected ones, are no sign of life."""
        if len(times):
            self._last_prediction_at = now()
        horizon = self._clock.horizon() if len(times) else NO_TIME  # later ones are strays
        if len(times := times[times <= horizon]):
            self._last_event = min(max(int(times.max()), self._last_event or NO_TIME), horizon)

    def stage(self, delta: Delta) -> None:
        """It comes last. An idle monitor still writes now and then, to show that it is alive."""
        saved, time = self._saved, now()
        is_due = self._is_open and not 0 <= time - (saved.saved_at or 0) < max(
            HEARTBEAT, self._slowest
        )
        status = self._is_open, self._lags, self._failure
        if not (delta or is_due or status != (saved.is_open, saved.lags, saved.failure)):
            return
        sums = Counter(saved.sums)
        sums.update(self._increments(delta))
        self._staged = Health(
            saved_at=time,
            changed_at=time if delta else saved.changed_at,
            last_prediction_at=self._last_prediction_at,
            last_event=self._last_event,
            is_open=self._is_open,
            lags=dict(self._lags),
            failure=self._failure,
            sums=dict(sums),
            outcomes={name: max(sums[name], saved.outcomes.get(name, 0)) for name in OUTCOMES},
        )
        delta.set(HEALTH, self._staged)

    def committed(self) -> None:
        self._saved, self._mature_before = self._staged, self._join.mature_before

    def _increments(self, delta: Delta) -> Counter[str]:
        added = Counter(delta.settled)
        for (kind, _, which), pane in delta.panes.items():
            if which == OVERALL and kind == PaneKind.FINAL:
                added.update(predictions=pane.predictions, labelled=pane.labelled)
                if not self._store.config.labels:
                    added["unlabelled"] += pane.predictions - pane.labelled
        # A label without a prediction is only early, until the wait of its own window is over.
        if (mature_before := self._join.mature_before) > self._mature_before:
            with self._store.transaction():
                given_up = self._store.counters(Window(self._mature_before, mature_before))
            added.update(early=-given_up["unmatched"], unmatched=given_up["unmatched"])
        for (start, outcome), count in delta.counters.items():
            if outcome == "unmatched" and start >= mature_before:
                added["early"] += count
            elif outcome in (*OUTCOMES, "overdue"):
                added["unmatched" if outcome == "overdue" else outcome] += count
        return added
