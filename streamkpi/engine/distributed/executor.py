"""One task of an executor, which takes some of a batch's records."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.driver_state import BatchContext
from streamkpi.engine.distributed.partial import MOST_WARNINGS, PartialResult
from streamkpi.engine.ingestor import Ingestor
from streamkpi.errors import ConfigError, SourceError, storable
from streamkpi.ingest.source import Batch
from streamkpi.ingest.validation.predictions import ValidatedPredictions
from streamkpi.state.aggregation import aggregate
from streamkpi.state.clock import CLOCKS
from streamkpi.state.progress import POSITIONS

_SHARED_CLOCK = "files"  # files and a table's partitions come and go, so they share one clock

log = logging.getLogger("streamkpi")


class ExecutorTask:
    def __init__(self, config: Config, context: BatchContext) -> None:
        self.config, self.context, self.result = config, context, PartialResult(config)
        state = deepcopy(context.ingest)  # each task moves its own clocks
        self.ingestor = Ingestor(config, state, needs_times=context.needs_times)

    def aggregate(self, batch: Batch) -> None:
        """For records that carry their own labels."""
        if batch.size:
            aggregate(self.result.delta.panes, self.result.schema, self.predictions(batch).events)
        self.note_progress(batch)

    def predictions(self, batch: Batch) -> ValidatedPredictions:
        found = self.ingestor.predictions(batch, self.context.cutoffs, self.result.delta)
        self.result.add_times(found.events.times)
        return found

    def note_progress(self, batch: Batch) -> None:
        """Notes how far the source has been read."""
        result = self.result
        for name, position in batch.positions.items():
            result.add_state(POSITIONS[batch.side], name, position)
        for clocks in () if batch.positions else CLOCKS.values():
            if at := result.delta.unsaved(clocks).pop(batch.partition, None):
                result.add_state(clocks, _SHARED_CLOCK, at._replace(retreats=0))
        self.ingestor.stage_timed(batch, result.delta)

    def flush(self, shards: int = 1) -> Iterator[tuple[int, bytes]]:
        """Gives all that is counted so far, and starts afresh."""
        result, self.result = self.result, PartialResult(self.config)
        return result.pack(shards)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Nobody reads an executor's log, so warnings and errors go with the result."""
        handlers, propagates = log.handlers, log.propagate
        log.handlers, log.propagate = [_WarningCollector(self)], False
        try:
            yield
        except (ConfigError, SourceError) as error:
            kind = ConfigError if isinstance(error, ConfigError) else SourceError
            self.result.report.failure = kind.__name__, storable(str(error))
        finally:
            log.handlers, log.propagate = handlers, propagates


class _WarningCollector(logging.Handler):
    def __init__(self, task: ExecutorTask) -> None:
        super().__init__(logging.WARNING)
        self._task = task

    def emit(self, record: logging.LogRecord) -> None:
        warnings, message = self._task.result.report.warnings, storable(record.getMessage())
        if len(warnings) < MOST_WARNINGS:
            # Every task says the same of its own offsets.
            warnings.setdefault(re.sub(r"\d+", "", message), message)
