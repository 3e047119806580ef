"""Rejected records, for the store and for the log."""

import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from streamkpi.errors import shown, storable
from streamkpi.ingest.columns import value_at
from streamkpi.ingest.source import Batch
from streamkpi.metrics.inputs.columns import RowErrors

KEPT_REJECTS = 10_000

_LONGEST_TEXT = 2000
_ALWAYS_LOGGED = 5
_SECONDS_BETWEEN_LINES = 10

log = logging.getLogger("streamkpi")


class Reject(NamedTuple):
    place: str
    reason: str
    text: str


def rejects_of(batch: Batch, row_errors: RowErrors) -> list[Reject]:
    return [
        Reject(storable(batch.place(row)), storable(row_errors[row]), _text(batch, row))
        for row in list(row_errors)[-KEPT_REJECTS:]
    ]


class RejectLog:
    """Logs the first few rejects, and then one every ten seconds."""

    def __init__(self) -> None:
        self.count = 0
        self._logged_at = 0.0

    def add(self, count: int, some: Sequence[Reject]) -> None:
        """Takes `count` more rejects, of which `some` are the first few and the last."""
        first = some[: max(_ALWAYS_LOGGED - self.count, 0)]
        self.count += count
        for reject in first:
            log.warning("Rejected %s: %s", reject.place, reject.reason)
            self._logged_at = time.monotonic()
        if some and time.monotonic() - self._logged_at > _SECONDS_BETWEEN_LINES:
            place, reason, _ = some[-1]
            log.warning("Rejected %s: %s (%s so far)", place, reason, f"{self.count:,}")
            self._logged_at = time.monotonic()

    def add_row_errors(self, batch: Batch, row_errors: RowErrors) -> None:
        rows = list(row_errors)
        some = dict.fromkeys([*rows[:_ALWAYS_LOGGED], *rows[-1:]])
        self.add(len(rows), [Reject(batch.place(row), row_errors[row], "") for row in some])


def _text(batch: Batch, row: int) -> str:
    if batch.raw:
        return batch.raw(row)[:_LONGEST_TEXT].decode(errors="backslashreplace")
    values = (f"{name}={shown(value_at(column, row))}" for name, column in batch.columns.items())
    return storable(", ".join(values)[:_LONGEST_TEXT])
