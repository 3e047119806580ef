"""In a backlog, labels are smaller than predictions and would run ahead of them.

A label that comes first is stored twice. So labels wait a little for the predictions of their time.
The join's results do not depend on the order.
"""

import threading

from streamkpi.ingest.source import Batch
from streamkpi.times import NO_TIME

_LONGEST_WAIT = 0.5  # seconds for each batch, so that labels never starve


class LabelPacer:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._behind: frozenset[str] = frozenset()  # the predictions' partitions with a backlog
        self._reached: dict[str, int] = {}

    def on_predictions(self, batch: Batch, time: int) -> None:
        """With the time that the batch ends at. An empty `Batch()` says that no more will come."""
        with self._changed:
            self._behind = frozenset() if batch.is_unavailable else batch.behind
            if time != NO_TIME:
                self._reached[batch.partition] = time
            for forgotten in (name for name, at in batch.positions.items() if at is None):
                self._reached.pop(forgotten, None)
            self._changed.notify_all()

    def wait_for(self, time: int) -> None:
        def is_reached() -> bool:
            return all(self._reached.get(each, NO_TIME) >= time for each in self._behind)

        with self._changed:
            self._changed.wait_for(is_reached, _LONGEST_WAIT)
