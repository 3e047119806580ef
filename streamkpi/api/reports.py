"""One-off readings: `report` on a source, and a query on a store."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from streamkpi.config.schema import Config
from streamkpi.config.validation import with_window
from streamkpi.connectors.memory import RecordSource
from streamkpi.connectors.sources import as_source
from streamkpi.engine.engine import Engine
from streamkpi.engine.relay import Relay
from streamkpi.errors import ConfigError
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.inference.schema import inferred_config, provisional_config
from streamkpi.ingest.source import Batch, OnBatch, ReadRequest, Side, Source
from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.outputs.report import Report
from streamkpi.query.explanation import explain_range
from streamkpi.state.feeds import Feed
from streamkpi.store.store import Store
from streamkpi.times import END_OF_TIME, NO_TIME

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation


def report(records: Any, /, **configuration: Any) -> Report:
    """The metrics of a file, a glob, a table or an iterable of records.

    Keyword arguments are the configuration's keys. Without `window`, timestamps are not read.
    `labels`, or its `source`, may take the same forms as `records`. The task and the fields that
    are left out are worked out from the first records, where only one answer fits.
    """
    labels = configuration.get("labels")
    if labels is not None:
        table = dict(labels) if isinstance(labels, Mapping) else {"source": labels}
        labels, configuration["labels"] = table.pop("source", None), table
    sources = sources_of(records, labels, provisional_config(configuration))
    return make_report(sources, inferred_config(configuration, sources))


def sources_of(records: Any, labels: Any, config: Config) -> dict[Side, Source]:
    for_report(config)  # a wrong key is refused before anything is read
    sources: dict[Side, Source] = {"predictions": _source_of(records, config)}
    if config.labels:
        if labels is None:
            raise ConfigError("labels.source is not set, so there are no labels to join")
        sources["labels"] = _source_of(labels, config)
    return sources


def make_report(
    sources: Mapping[Side, Source],
    config: Config,
    watch: OnBatch = lambda batch: None,
    *,
    for_frames: bool = True,
) -> Report:
    def fold(batch: Batch) -> None:
        engine.add(batch, feeds[batch.side])
        if engine.is_full:
            engine.checkpoint()

    config = for_report(config)
    store, relay = Store(config, writing=True), Relay()
    try:
        engine = Engine(store, needs_times=True)
        feeds = {side: Feed(side) for side in sources}
        engine.open(feeds.values())
        with ExitStack() as stack:
            for source in sources.values():
                stack.enter_context(closing(source))
            for batch in batches(sources, config):
                relay.hand(partial(fold, batch))
                watch(batch)
            relay.wait()
        for feed in feeds.values():
            feed.end()
        if config.has_default and config.wait_length is None:
            engine.end_every_wait()
        return finished_report(engine, store, for_frames=for_frames)
    finally:
        relay.stop()  # if this is interrupted, the store must stay open for the other thread
        store.close()


def finished_report(engine: Engine, store: Store, *, for_frames: bool = True) -> Report:
    """Once the engine has taken every record."""
    engine.checkpoint()
    while engine.catch_up():
        engine.checkpoint()
    return Report(store, for_frames=for_frames)


def query_store(
    config: Config, since: object, until: object, where: object = None, *, for_frames: bool = True
) -> Report:
    with closing(Store(config, writing=False)) as store:
        return Report(store, since, until, where, for_frames=for_frames)


def explain_store(config: Config, since: object, until: object, against: object) -> "Explanation":
    from streamkpi.outputs.explanation import Explanation  # rich is slow to import

    with closing(Store(config, writing=False)) as store:
        return Explanation(explain_range(store, since, until, against))


def query_rejects(config: Config, count: int) -> tuple[list[Reject], int]:
    """The latest records that were set aside, and how many there are in all."""
    with closing(Store(config, writing=False)) as store, store.transaction():
        latest = store.rejects(min(count, KEPT_REJECTS))
        return latest, store.tallies(NO_TIME, END_OF_TIME)["rejected"]


def for_report(config: Config) -> Config:
    if config.labels:
        wait = config.labels.wait or config.retention
        config = replace(config, labels=replace(config.labels, wait=wait))
        if wait and config.has_default:  # only windows can tell which predictions may still wait
            config = with_window(config)
    if config.alerts:
        config = with_window(config)
    if config.window and not config.time_field():
        raise ConfigError("window: a report by window needs the field timestamp")
    return replace(config, state=None, retention=None, notify=[])


def _source_of(records: object, config: Config) -> Source:
    source = as_source(records, config)
    if not isinstance(source, Source):
        return RecordSource(source)
    if source.waits_for_more:
        raise ConfigError(
            f"a report needs an end, and {source.name} waits for more: give its address"
        )
    return source


def batches(sources: Mapping[Side, Source], config: Config) -> Iterator[Batch]:
    def read(side: Side) -> Iterator[Batch]:
        if side in sources:
            request = ReadRequest(config, {}, side, needs_times=True)
            yield from filter(None, decoded(sources[side], request))

    labels = read("labels")
    # Labels are cheaper after their predictions, but a fault in their source should show at once.
    return chain(islice(labels, 1), read("predictions"), labels)
