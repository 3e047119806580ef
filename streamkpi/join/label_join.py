"""The label join of one process, whose state is in the store."""

from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.ingest.validation.labels import ValidatedLabels
from streamkpi.join.expiry import Expiry
from streamkpi.join.format1.ids import Format1Ids
from streamkpi.join.format1.migration import migrate
from streamkpi.join.interface import Join
from streamkpi.join.match_log import MatchLog, needs_match_log
from streamkpi.join.matches import MatchAggregator
from streamkpi.join.matching import Matcher
from streamkpi.join.pending import PendingWindows
from streamkpi.join.scratch import Scratch
from streamkpi.join.seen import SeenDigests
from streamkpi.state.checkpoint import Delta
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store


class LabelJoin(Join):
    """It reads the store, but only a checkpoint writes it. Until then, changes wait in memory."""

    def __init__(
        self, store: Store, watermark: Watermark, seen: SeenDigests, scratch: Scratch | None = None
    ) -> None:
        """Call it inside a transaction, in which it converts a join of format 1."""
        config, self._windows, self._watermark = store.config, store.windows, watermark
        self._transaction, self._pending = store.transaction, PendingWindows(store.blobs, config)
        self._log = MatchLog(store, watermark, self._pending)
        migrate(store, self._pending, self._log, seen)
        if not needs_match_log(config):
            self._log.drop_all()
        self._aggregator = aggregator = MatchAggregator(config, self._pending, store.thresholds)
        scratch = scratch or Scratch(config)
        self._matcher = Matcher(config, self._pending, self._log, seen, store.thresholds, scratch)
        self._ids = Format1Ids(self._matcher, self._pending, store.state)
        self._expiry = Expiry(store, watermark, self._matcher, self._pending, aggregator)

    def add_predictions(self, events: Events, join_ids: Ids, ids: Ids, delta: Delta) -> Events:
        keys = self._ids.as_stored(join_ids).keys()
        events = self._matcher.add_predictions(events, keys, ids, delta)
        starts = self._windows.start_of(events.times)
        delta.count("late", starts[starts < self._expiry.due_before])
        return events

    def add_labels(self, labels: ValidatedLabels, delta: Delta) -> None:
        keys, usable = self._ids.as_stored(labels.ids).keys(), labels.usable
        self._matcher.add_labels(
            keys, labels.times[usable], labels.dated[usable], labels.values, delta
        )

    def end_every_wait(self, delta: Delta) -> None:
        self._expiry.end_every_wait(delta)

    @property
    def mature_before(self) -> int:
        return self._expiry.mature_before

    @property
    def final_before(self) -> int:
        return min([self.mature_before, *(x.start for x in self._pending.of_predictions())])

    @property
    def latest_label_window(self) -> int | None:
        return self._log.latest

    @property
    def label_panes_before(self) -> int:
        return self._log.earliest

    def advance(self, delta: Delta) -> None:
        self._expiry.advance(delta)

    def expire(self, delta: Delta) -> bool:
        return self._expiry.step(self._log.first_needed, delta)

    def aggregate(self, delta: Delta) -> bool:
        return self._expiry.aggregate(delta)

    def aggregate_label_time(self, delta: Delta) -> bool:
        if self._log.earliest >= (closed := self._watermark.closed_before()):
            return False
        self._aggregator.add_by_label_time(self._log.take(closed), delta.panes)
        return True

    def stage(self, delta: Delta) -> None:
        with self._transaction():
            self._pending.stage(delta.blobs)
            self._log.stage(delta)

    def committed(self) -> None:
        self._pending.committed()
        self._log.committed()
