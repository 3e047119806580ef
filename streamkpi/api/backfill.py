"""Loads old files into a monitor's store. No target is contacted, and nothing is served."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from streamkpi.api.reference import load_reference, take_reference
from streamkpi.config.format_options import zone_named
from streamkpi.config.schema import STANDARD_INPUT, Config, Side
from streamkpi.config.validation import make_config, with_window
from streamkpi.connectors.files import FileSource
from streamkpi.connectors.files.listing import files_at
from streamkpi.engine.backfill import BackfillEngine
from streamkpi.engine.distributed.driver_state import DRIVER
from streamkpi.errors import ConfigError, SourceError, StoreInUse
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import Batch, OnBatch, ReadRequest, Source
from streamkpi.state.alerts import FIRING_ALERTS
from streamkpi.state.feeds import Feed
from streamkpi.store.store import Store
from streamkpi.times import in_words, now, parse_duration

_SECONDS_BETWEEN_CHECKPOINTS = 2

log = logging.getLogger("streamkpi")


class Backfilled(NamedTuple):
    """What one backfill has added."""

    read: int
    predictions: int
    matched: int
    unmatched: int  # labels whose predictions the store does not hold
    overdue: int  # labels that are dated after their predictions' wait
    duplicate: int
    rejected: int
    unannounced: list[str]  # the rules with an alert that is firing, of which nobody has been told


def backfill(
    keys: Mapping[str, Any],
    files: Sequence[str],
    labels: Sequence[str] = (),
    on_batch: OnBatch = lambda batch: None,
    *,
    accept_gap: bool = False,
) -> Backfilled:
    """It shares the monitor's positions in files, so nothing that either has read counts again."""
    keys = dict(keys)
    reference = take_reference(keys)
    config = with_window(make_config(keys))
    _check(config, files, labels)
    # Labels come first. If this is cut short, a monitor then finds no prediction without its label.
    given: dict[Side, Sequence[str]] = {"labels": labels, "predictions": files}
    sources = {Feed(side): FileSource(*paths) for side, paths in given.items() if paths}
    with closing(_opened(config)) as store:
        load_reference(store, reference)
        engine = BackfillEngine(store)
        has_read_labels = bool(engine.saved_positions["labels"])
        request = ReadRequest(store.config, {}, needs_times=True, accept_gap=accept_gap)
        engine.open(sources.keys())
        for feed, source in sources.items():
            _load(engine, source, feed, request, on_batch)
        if labels and has_read_labels:
            for batch in _batches(FileSource(*labels), replace(request, side="labels")):
                if batch.size:
                    engine.recover_labels(batch)
                    engine.checkpoint()
        engine.finish()
        with store.transaction():
            firing = store.state.read(FIRING_ALERTS).values()
    _warn(config, engine, has_labels=bool(labels))
    outcomes = ("predictions", "matched", "unmatched", "overdue", "duplicate", "rejected")
    return Backfilled(
        read=engine.records,
        **{name: max(engine.outcomes[name], 0) for name in outcomes},
        unannounced=sorted({alert.name for alert in firing if not alert.is_announced}),
    )


def _check(config: Config, files: Sequence[str], labels: Sequence[str]) -> None:
    """Before a store is made or changed."""
    if not config.state:
        raise ConfigError("state is not set, so there is no store to load the files into")
    if not config.time_field():
        raise ConfigError("fields.timestamp is empty, but old records need their own times")
    if labels and not config.labels:
        raise ConfigError("--labels: the monitor has no [labels], so each record carries its own")
    for pattern in (*files, *labels):
        is_stream = pattern == STANDARD_INPUT or "://" in pattern
        if not (is_stream or (names := files_at(pattern))):
            raise SourceError(f"{pattern}: no such file")
        if is_stream or any(Path(name).is_fifo() for name in names):
            raise ConfigError(
                "backfill reads only files, which it can tell that it has read before"
            )


def _opened(config: Config) -> Store:
    try:
        store = Store(config, writing=True)
    except StoreInUse:
        raise StoreInUse(
            f"{config.state} is in use: stop its monitor, backfill, and start the monitor again"
        ) from None
    if store.state.get(DRIVER).is_bound:
        store.close()
        raise ConfigError(
            f"{config.state} is fed by Spark, whose checkpoint has its waiting predictions or its "
            "places in files, so backfill cannot add to it"
        )
    return store


def _load(
    engine: BackfillEngine, source: Source, feed: Feed, request: ReadRequest, on_batch: OnBatch
) -> None:
    side, before, saved_at = feed.side, engine.records, time.monotonic()
    request = replace(request, side=side, positions=engine.saved_positions[side])
    for batch in _batches(source, request):
        engine.add(batch, feed)
        on_batch(batch)
        is_due = engine.is_full or time.monotonic() - saved_at >= _SECONDS_BETWEEN_CHECKPOINTS
        # Files that turn out to be of no use stay unread, for a corrected configuration.
        if is_due and engine.usable[side]:
            engine.checkpoint()
            saved_at = time.monotonic()
    if engine.records > before and not engine.usable[side]:
        first = engine.first_rejects.get(side)
        why = f"The first was {first}" if first else f"None matches {side}.where"
        raise SourceError(f"{source.name} has no usable record, and was not loaded. {why}")
    feed.end()
    engine.checkpoint()


def _batches(source: Source, request: ReadRequest) -> Iterator[Batch]:
    with closing(source):
        yield from filter(None, decoded(source, request))


def _warn(config: Config, engine: BackfillEngine, *, has_labels: bool) -> None:
    if config.labels and not has_labels and engine.outcomes["predictions"]:
        outcome = "take labels.default" if config.has_default else "stay without a label"
        log.warning(
            "No --labels were given. Once the monitor has read its own labels, the predictions "
            "whose wait is over %s for good. To add theirs, repeat this command with --labels "
            "before the monitor starts.",
            outcome,
        )
    if config.retention and engine.earliest < (kept := now() - parse_duration(config.retention)):
        zone = zone_named(config.shown_zone)
        log.warning(
            "The files begin at %s, but retention is %s: a monitor that has reached the present "
            "keeps nothing from before %s.",
            *(in_words(engine.earliest, zone), config.retention, in_words(kept, zone)),
        )
