"""One-off readings: `report` on a source, and a query on a store."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

from msgspec.structs import replace

from streamkpi.connectors.iterators import RecordSource
from streamkpi.connectors.sources import as_source
from streamkpi.errors import ConfigError
from streamkpi.monitor.config import Config, make_config
from streamkpi.monitor.engine import Engine
from streamkpi.monitor.source import Batch, Request, Source
from streamkpi.monitor.store import Store
from streamkpi.outputs.report import Report


def report(records: Any, /, **configuration: Any) -> Report:
    """The metrics of a file, a glob, a table or an iterable of records.

    Keyword arguments are the configuration's keys. Without `window`, timestamps are not read.
    """
    return make_report(records, make_config(configuration))


def make_report(
    records: Any,
    config: Config,
    watch: Callable[[Batch], None] = lambda batch: None,
    *,
    for_frames: bool = True,
) -> Report:
    config = replace(config, state=None, retention=None)
    source = as_source(records, config)
    if not isinstance(source, Source):
        source = RecordSource(source)
    request = Request(config, {}, needs_times=True)
    if config.window and not config.time_field():
        raise ConfigError("window: a report by window needs the field timestamp")
    with closing(Store(config, writing=True)) as store:
        engine = Engine(store, needs_times=True)
        with closing(source):
            for batch in filter(None, source._batches(request)):
                engine.add(batch)
                watch(batch)
                if engine.is_full:
                    engine.checkpoint()
        engine.checkpoint()
        return Report(store, for_frames=for_frames)


def query_store(config: Config, since: object, until: object, *, for_frames: bool = True) -> Report:
    with closing(Store(config, writing=False)) as store:
        return Report(store, since, until, for_frames=for_frames)
