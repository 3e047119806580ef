"""Sets bad records aside, and says so without flooding the log."""

import logging
import time

from streamkpi.errors import shown, storable
from streamkpi.metrics.columns import Faults
from streamkpi.monitor.columns import value_at
from streamkpi.monitor.panes import KEPT_REJECTS, Reject
from streamkpi.monitor.source import Batch

_LONGEST_TEXT = 2000
_ALWAYS_LOGGED = 5
_SECONDS_BETWEEN_LINES = 10

log = logging.getLogger("streamkpi")


def rejects_of(batch: Batch, faults: Faults) -> list[Reject]:
    return [
        Reject(storable(batch.place(row)), storable(faults[row]), _text(batch, row))
        for row in list(faults)[-KEPT_REJECTS:]
    ]


class RejectLog:
    """Logs the first few rejects, and then one every ten seconds."""

    def __init__(self) -> None:
        self.count = 0
        self._logged_at = 0.0

    def add(self, batch: Batch, faults: Faults) -> None:
        rows = list(faults)
        first = rows[: max(_ALWAYS_LOGGED - self.count, 0)]
        self.count += len(rows)
        for row in first:
            log.warning("Rejected %s: %s", batch.place(row), faults[row])
            self._logged_at = time.monotonic()
        if rows and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            place, reason = batch.place(rows[-1]), faults[rows[-1]]
            log.warning("Rejected %s: %s (%s so far)", place, reason, f"{self.count:,}")
            self._logged_at = time.monotonic()


def _text(batch: Batch, row: int) -> str:
    if batch.raw:
        return batch.raw(row)[:_LONGEST_TEXT].decode(errors="backslashreplace")
    values = (f"{name}={shown(value_at(column, row))}" for name, column in batch.columns.items())
    return storable(", ".join(values)[:_LONGEST_TEXT])
