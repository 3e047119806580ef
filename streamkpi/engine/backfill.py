"""The engine of a backfill. Old files say nothing of the present, or of a monitor's own sources."""

from collections import Counter

from msgspec.structs import replace

from streamkpi.engine.engine import Engine
from streamkpi.engine.ingestor import CLASSES, OUT_OF_ORDER, Cutoffs
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.labels import LabelValidator
from streamkpi.ingest.validation.predictions import ValidationResult
from streamkpi.join.backfill import BackfillJoin
from streamkpi.state.backfill_watermark import BackfillWatermark
from streamkpi.state.backfills import BACKFILLS
from streamkpi.state.feeds import Feed
from streamkpi.state.progress import HEALTH
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME, now

# Nothing is late, since waits end and rules run only once all has been read.
_LATENESS = {"late", *OUT_OF_ORDER.values()}


class BackfillEngine(Engine):
    _watermark: BackfillWatermark

    def __init__(self, store: Store) -> None:
        super().__init__(store, needs_times=True)
        self.rules.keep_quiet()
        with store.transaction():
            self._health_before, saved = store.state.get(HEALTH), store.state.get(BACKFILLS)
        if self._health_before.predictions != saved.predictions:
            saved = replace(saved, live_from=self._first_live_window())
        self._watermark.backfills = replace(saved, predictions=self._health_before.predictions)
        # Of this backfill alone:
        self.outcomes: Counter[str] = Counter()
        self.usable: Counter[str] = Counter()  # records, by side
        self.first_rejects: dict[str, str] = {}  # by side
        self.earliest = END_OF_TIME  # of the predictions, even those that retention refuses

    def add(self, batch: Batch, feed: Feed | None = None) -> None:
        super().add(batch, feed)
        self._watermark.note_files(feed.side if feed else batch.side, batch)

    def recover_labels(self, batch: Batch) -> None:
        """For labels that were read before. Their records have been counted already."""
        assert isinstance(self._join, BackfillJoin)
        validator = LabelValidator(self._config, self._ingestor.class_limits[CLASSES[0]])
        with self._store.transaction():
            self._join.recover_labels(validator.validate(batch), self._delta)

    def checkpoint(self) -> None:
        delta = self._delta
        for key in [key for key in delta.counters if key[1] in _LATENESS]:
            del delta.counters[key]
        # One transaction, so that a crash cannot make these predictions look like a monitor's.
        with self._store.transaction(writing=True):
            super().checkpoint()
            self._save_progress()
        if delta is not self._delta:
            for (_, outcome), count in delta.counters.items():
                self.outcomes[outcome] += count

    def finish(self) -> None:
        """Does all that is left, once the feeds have ended."""
        self._watermark.is_finished = True
        self.checkpoint()
        while self.catch_up() or self.aggregate_matches() or self.compact(settle=True):
            self.checkpoint()
        self.checkpoint()

    def _save_progress(self) -> None:
        state, before = self._store.state, self._health_before
        health = state.get(HEALTH)
        self.outcomes["predictions"] = health.predictions - before.predictions
        progress = replace(self._watermark.backfills, last_at=now(), predictions=health.predictions)
        state.write(BACKFILLS.map, {BACKFILLS.key: progress})
        # A label is unmatched only until its prediction is read, and these counters never fall.
        outcomes = {
            x: max(health.sums.get(x, 0), before.outcomes.get(x, 0)) for x in health.outcomes
        }
        live = {"last_prediction_at": before.last_prediction_at, "lags": before.lags}
        state.write(HEALTH.map, {HEALTH.key: replace(health, outcomes=outcomes, **live)})

    def _first_live_window(self) -> int:
        reached = self._watermark.clock.event_time
        latest = NO_TIME if reached == NO_TIME else int(self._store.windows.start_of(reached))
        return (
            min(latest, self._join.first_waiting)
            if isinstance(self._join, BackfillJoin)
            else latest
        )

    def _restore_watermark(self) -> BackfillWatermark:
        return BackfillWatermark(self._config, self._store.state)

    def _restore_join(self) -> BackfillJoin:
        return BackfillJoin(self._store, self._watermark, self._seen)

    def _cutoffs(self) -> Cutoffs:
        """An old reject counts in its own window, and not in the one that the rules have open."""
        return super()._cutoffs()._replace(closed_before=NO_TIME)

    def _add_predictions(self, batch: Batch) -> ValidationResult:
        result = super()._add_predictions(batch)
        times = result.times[~result.filtered & (result.times != NO_TIME)]
        self.earliest = int(times.min(initial=self.earliest))
        return self._counted(batch, result)

    def _add_labels(self, batch: Batch) -> ValidationResult:
        return self._counted(batch, super()._add_labels(batch))

    def _counted(self, batch: Batch, result: ValidationResult) -> ValidationResult:
        self.usable[batch.side] += int(result.usable.sum())
        if first := next(iter(result.row_errors.items()), None):
            self.first_rejects.setdefault(batch.side, f"{batch.place(first[0])}: {first[1]}")
        return result
