"""The label join of one process, whose state is in the store."""

from dataclasses import replace

from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.ingest.validation.labels import ValidatedLabels
from streamkpi.join.expiry import Expiry
from streamkpi.join.format1_ids import Format1Ids
from streamkpi.join.index import Index
from streamkpi.join.interface import Join
from streamkpi.join.match_log import MatchLog, needs_match_log
from streamkpi.join.matches import Match, MatchAggregator
from streamkpi.join.matching import Matcher
from streamkpi.join.pending import PendingWindows
from streamkpi.join.rows import RowLayout
from streamkpi.join.seen import SeenDigests
from streamkpi.state.checkpoint import Delta
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store


class LabelJoin(Join):
    """It reads the store, but only a checkpoint writes it. Until then, changes wait in memory."""

    def __init__(self, store: Store, watermark: Watermark, seen: SeenDigests, delta: Delta) -> None:
        config, self._windows, self._watermark = store.config, store.windows, watermark
        self._index, self._pending = Index(store.blobs), PendingWindows(store.blobs)
        self._ids = Format1Ids(self._index, self._pending, store.state, delta)
        self._log = MatchLog(store, watermark)
        if not needs_match_log(config):
            self._log.drop_all(delta)
        layout = RowLayout.restore(store.state).extend(config, delta)
        self._aggregator = aggregator = MatchAggregator(config, layout)
        self._matcher = Matcher(
            config, self._index, self._pending, self._log, aggregator.codec, seen
        )
        self._expiry = Expiry(store, watermark, self._matcher, self._pending, aggregator)

    def add_predictions(self, events: Events, join_ids: Ids, ids: Ids, delta: Delta) -> Events:
        join_ids = self._ids.as_stored(join_ids)
        events = events.where(self._matcher.add_predictions(events, join_ids, ids, delta))
        starts = self._windows.start_of(events.times)
        delta.count("late", starts[starts < self._expiry.due_before])
        return events

    def add_labels(self, labels: ValidatedLabels, delta: Delta) -> None:
        self._matcher.add_labels(replace(labels, ids=self._ids.as_stored(labels.ids)), delta)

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
        if (window := self._log.earliest) >= self._watermark.closed_before():
            return False
        logged = self._log.take(delta)
        rows = self._pending.read_rows([each.row for each in logged])
        matches = [
            Match(row, label, window, self._pending.of_row(key).start if is_first else None)
            for row, (key, label, is_first) in zip(rows, logged, strict=True)
        ]
        self._aggregator.add_by_label_time(matches, delta.panes)
        return True

    def stage(self, delta: Delta) -> None:
        self._pending.stage(delta.blobs)
        self._index.stage(delta.blobs)
        self._log.stage(delta)

    def committed(self) -> None:
        self._index.committed()
