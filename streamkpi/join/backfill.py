"""The label join of a backfill, which can take labels from a file that was read before."""

import numpy as np

from streamkpi.accumulators.hash_index import ABSENT
from streamkpi.ingest.validation.labels import ValidatedLabels
from streamkpi.join.digests import digests_of_keys
from streamkpi.join.label_join import LabelJoin
from streamkpi.join.scratch import new_index
from streamkpi.join.seen import SeenDigests
from streamkpi.state.checkpoint import Delta
from streamkpi.state.watermark import Watermark
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME


class BackfillJoin(LabelJoin):
    def __init__(self, store: Store, watermark: Watermark, seen: SeenDigests) -> None:
        super().__init__(store, watermark, seen)
        self._recovered = new_index(store.config)  # the keys, whose corrections must follow

    @property
    def first_waiting(self) -> int:
        """The start of the first window with a prediction whose wait is not over."""
        windows = self._pending.of_predictions()
        return min((x.start for x in windows if x.due < x.rows), default=END_OF_TIME)

    def recover_labels(self, labels: ValidatedLabels, delta: Delta) -> None:
        """Adds only the labels that had expired before their predictions came."""
        keys, usable = self._ids.as_stored(labels.ids).keys(), labels.usable
        times, dated, digests = labels.times[usable], labels.dated[usable], digests_of_keys(keys)
        is_lost = self._matcher.are_lacking(keys, times, dated)
        self._recovered.put(digests[is_lost], np.zeros(is_lost.sum(), np.uint32))
        if len(rows := np.flatnonzero(self._recovered.find(digests) != ABSENT)):
            self._matcher.add_labels(
                keys[rows], times[rows], dated[rows], labels.values[rows], delta
            )
