"""Carries on from a checkpoint of the first release, whose join was Spark's own.

That kept each waiting prediction, the first label of each id, and whether either had met the
other. The store has counted them, so they enter the buckets without being counted again.
"""

from typing import Any

import msgspec
import numpy as np

from streamkpi.engine.distributed import entries
from streamkpi.engine.distributed.entries import EntryKind, Routed
from streamkpi.engine.distributed.executor import ExecutorTask
from streamkpi.ingest.parsing.ids import KEY, NO_IDS
from streamkpi.join.digests import digests_of_keys
from streamkpi.join.format1.rows import PendingRow, RowCodec
from streamkpi.join.match_log import MatchLog
from streamkpi.join.matching import Matcher
from streamkpi.join.seen import SeenDigests
from streamkpi.metrics.inputs.plain import from_plain
from streamkpi.state.checkpoint import Delta
from streamkpi.state.column_blocks import Table
from streamkpi.state.tables import TableCodec, role_column, role_types
from streamkpi.state.thresholds import Thresholds
from streamkpi.times import NO_TIME

_KEY, _MATCHED = "@key", "@matched"
_decode_row = msgspec.msgpack.Decoder(PendingRow).decode


def old_entries(task: ExecutorTask, kind: EntryKind, rows: Any) -> Routed:
    """From an Arrow batch with a `key`, a `start`, a label's own time in `dated`, and a `value`."""
    config, context = task.config, task.context
    assert context.join.released
    keys, starts = np.array(rows["key"].to_pylist(), KEY), rows["start"].to_numpy()
    table: Table = {_KEY: keys, entries.TIMES: starts}
    if kind == EntryKind.OLD_IDS:
        table = {entries.DIGEST: digests_of_keys(keys), entries.TIMES: starts}
    elif kind == EntryKind.OLD_PREDICTIONS:
        codec = RowCodec(config, context.join.released.layout, context.thresholds)
        waiting = list(map(_decode_row, rows["value"].to_pylist()))
        events = codec.unpack(waiting, None, starts, codec.segments)
        table |= TableCodec(config, Thresholds()).table_of(events)
        table[_MATCHED] = rows["matched"].to_numpy(zero_copy_only=False)
    else:
        times, values = rows["dated"].to_numpy(), rows["value"].to_pylist()
        table[entries.DATED] = times != NO_TIME
        table[entries.TIMES] = np.where(times != NO_TIME, times, starts)
        labels = list(map(msgspec.msgpack.decode, values))
        table[entries.LABEL] = from_plain(labels, role_types(config)["y_true"])
    return entries.routed(kind, table, digests_of_keys(keys), len(context.join.buckets), (0, "", 0))


def take_over(
    task: ExecutorTask,
    tables: tuple[EntryKind, Table],
    matcher: Matcher,
    log: MatchLog,
    seen: SeenDigests,
    delta: Delta,
) -> None:
    """Adds some of what `old_entries` gave to a bucket."""
    (kind, table), config, windows = tables, task.config, task.result.schema.windows
    times, released, counted = table[entries.TIMES], task.context.join.released, Delta()
    assert config.labels
    assert released
    if kind == EntryKind.OLD_IDS:
        seen.add(table[entries.DIGEST], times)
        return
    if kind == EntryKind.OLD_PREDICTIONS:
        events = TableCodec(config, Thresholds()).events_of(table, times, None)
        matcher.add_predictions(events, table[_KEY], NO_IDS, counted)
        delta.settled["labelled"] += counted.settled["labelled"] - int(table[_MATCHED].sum())
        log.drop_all()  # the rules have had these matches
        return
    values = role_column(table.get(entries.LABEL), role_types(config)["y_true"], len(times))
    labels = table[_KEY], times, table[entries.DATED], values
    if kind == EntryKind.OLD_UNMATCHED:
        delta.count("unmatched", windows.start_of(times), -1)
        matcher.add_labels(*labels, delta)
    elif config.labels.on and released.evicted_before != NO_TIME:
        matcher.add_served(*labels, int(windows.start_of(released.evicted_before - 1)))
    else:
        matcher.add_labels(*labels, counted)
