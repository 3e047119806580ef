"""An executor's share of the records, and what it is told beforehand."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.partial import MOST_WARNINGS, Delta, Findings
from streamkpi.engine.engine import POSITIONS
from streamkpi.engine.ingestor import CLOCKS, TIMED, Intake, Known
from streamkpi.errors import ConfigError, SourceError, storable
from streamkpi.ingest.source import Batch
from streamkpi.times import NO_TIME

_UNNUMBERED = "files"  # files and a table's partitions come and go, so they share one clock
_FAILURES = {error.__name__: error for error in (ConfigError, SourceError)}

log = logging.getLogger("streamkpi")


class Brief(msgspec.Struct, kw_only=True):
    """How the store stands before one batch. Given the same brief, a batch has the same effect."""

    batch: int
    known: Known
    needs_times: bool
    closed_before: int
    skipped_files: list[str] = []
    # For the join:
    segment_fields: list[str]
    kept_by_rows: list[str]
    evicted_before: int = NO_TIME  # the rows of earlier windows have left it
    due_before: int = NO_TIME  # and these may, once the sources have been read to their ends


class Share:
    def __init__(self, config: Config, brief: Brief) -> None:
        self.config, self.brief = config, brief
        self.intake = Intake(config, brief.known, needs_times=brief.needs_times)
        self.intake.closed_before = brief.closed_before
        self.delta = Delta(config)

    def count(self, batch: Batch) -> None:
        """Of records that carry their own labels."""
        if batch.size:
            reading = self.intake.count(batch, self.delta.changes)
            self.delta.hear(reading.times[reading.usable])
        self.passed(batch)

    def passed(self, batch: Batch) -> None:
        """Notes how far the source has been read."""
        delta, clock = self.delta, CLOCKS[batch.side]
        for name, position in batch.positions.items():
            delta.note(POSITIONS[batch.side], name, position)
        if not batch.positions and (at := delta.changes.progress.pop((clock, batch.partition), 0)):
            delta.note(clock, _UNNUMBERED, at)
        if batch.side == "predictions" and batch.source in self.intake.timed:
            delta.note(TIMED, batch.source, self.intake.timed[batch.source])

    def hand_over(self, shards: int = 1) -> Iterator[tuple[int, bytes]]:
        """All that is counted so far."""
        delta, self.delta = self.delta, Delta(self.config)
        return delta.pack(shards)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Nobody reads an executor's log, so warnings and errors go with the delta."""
        handlers, propagates = log.handlers, log.propagate
        log.handlers, log.propagate = [_Warnings(self)], False
        try:
            yield
        except (ConfigError, SourceError) as error:
            kind = ConfigError if isinstance(error, ConfigError) else SourceError
            self.delta.findings.failure = kind.__name__, storable(str(error))
        finally:
            log.handlers, log.propagate = handlers, propagates


def raise_failure(findings: Findings) -> None:
    if findings.failure:
        raise _FAILURES[findings.failure[0]](findings.failure[1])


class _Warnings(logging.Handler):
    def __init__(self, share: Share) -> None:
        super().__init__(logging.WARNING)
        self._share = share

    def emit(self, record: logging.LogRecord) -> None:
        warnings, message = self._share.delta.findings.warnings, storable(record.getMessage())
        if len(warnings) < MOST_WARNINGS:
            # Every task says the same of its own offsets.
            warnings.setdefault(re.sub(r"\d+", "", message), message)
