"""Does the costly part of validation on the reader's thread, and so on another core."""

from collections.abc import Callable
from itertools import takewhile

from streamkpi.config.schema import Config
from streamkpi.ingest.fields import coded_column, event_times, rows_matching
from streamkpi.ingest.parsing.ids import read_any_ids, read_ids
from streamkpi.ingest.source import Batch
from streamkpi.times import NO_TIME

_FEWEST_ROWS = 1000


def prepare(batch: Batch, config: Config, is_engine_busy: Callable[[], bool]) -> int:
    """Converts times, ids and segment values in advance, for as long as the engine is busy.

    With [labels], returns the time of the batch's last record, and otherwise NO_TIME.
    """
    if batch.size < _FEWEST_ROWS or not config.window:
        return NO_TIME
    labels = config.labels
    time: str | None
    if labels and batch.side == "labels":
        fields = config.label_fields()
        time, ids, where, segments = fields.time, fields.keys, labels.where, []
    else:
        ids = (labels and labels.on) or config.id_fields()
        time, where, segments = config.time_field(), config.predictions.where, config.segment_fields
    if not (labels or is_engine_busy()):
        return NO_TIME
    times = batch.prepare(event_times, time)
    # If a filter drops rows, the engine validates a copy of the batch, and this work would be lost.
    if is_engine_busy() and not (batch.shared and where) and rows_matching(batch, where).all():
        if labels:
            batch.prepare(read_ids, tuple(ids)).keys()
        elif config.drops_repeats:
            batch.prepare(read_ids, tuple(ids))
        elif config.keeps_samples:
            batch.prepare(read_any_ids, tuple(ids))
        for field in takewhile(lambda _: is_engine_busy(), segments):
            batch.prepare(coded_column, field)
    return int(times[-1]) if labels else NO_TIME
