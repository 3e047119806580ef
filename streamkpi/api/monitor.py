"""`Monitor`: the engine on its own thread, fed by any number of others."""

import atexit
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from contextlib import closing, suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from msgspec.structs import replace

from streamkpi.api.queries import explain_store, query_store
from streamkpi.api.reference import load_reference, take_reference
from streamkpi.config.loading import read_toml
from streamkpi.config.validation import make_config, with_window
from streamkpi.connectors.memory import RECORDS_PER_BATCH, Inbox, RecordSource
from streamkpi.connectors.notify.dispatcher import Dispatcher
from streamkpi.connectors.notify.targets import notifiers_for
from streamkpi.connectors.sources import as_source, configured_sources
from streamkpi.engine.distributed.driver_state import DRIVER
from streamkpi.engine.engine import Engine
from streamkpi.engine.runner import IsStopped, ReadLoop, Runner
from streamkpi.engine.worker import Worker
from streamkpi.errors import ConfigError, SourceError
from streamkpi.ingest.decoding import Decoder
from streamkpi.ingest.source import Batch, ReadRequest, Side, Source
from streamkpi.metrics.base import Figures
from streamkpi.outputs.report import Report
from streamkpi.query.summary.summary import latest_windows
from streamkpi.rules.rebaseline import request_baseline
from streamkpi.store.store import Store

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation
    from streamkpi.outputs.server.process import ServerProcess

_MOST_WAITING_RECORDS = 2**18


class Progress(NamedTuple):
    """Since the monitor was opened."""

    read: int
    rejected: int
    latest: Mapping[Side, Batch]
    rules_lag: int  # the event time that the slowest rule has yet to evaluate
    opened_at: float  # by the monotonic clock


class Monitor:
    """Keeps a model's metrics by window and segment, in a store that survives restarts.

    Keyword arguments are the configuration's keys. Without `state`, the store is temporary.
    Any number of threads may feed and query one monitor.
    """

    def __init__(self, **configuration: Any) -> None:
        reference = take_reference(configuration)
        config = with_window(make_config(configuration))
        self._pid, self._opened_at = os.getpid(), time.monotonic()
        self._is_temporary = not config.state
        if self._is_temporary:
            folder = tempfile.mkdtemp(prefix="streamkpi-")
            weakref.finalize(self, _remove_folder, folder, self._pid)
            config = replace(config, state=str(Path(folder) / "state.db"))
        # Absolute, because the program may change its folder later.
        self.config = replace(config, state=str(Path(config.state or "").absolute()))
        targets = notifiers_for(self.config)
        self._store = Store(self.config, writing=True)
        self.config = self._store.config
        try:
            load_reference(self._store, reference)
            self._engine = self._new_engine()
            self._server = self._new_server()
        except BaseException:
            self._store.close()
            raise
        # Labels are collected last, so none that came before a prediction is left behind it.
        sides: list[Side] = ["predictions", "labels"] if config.labels else ["predictions"]
        requests = [ReadRequest(self.config, {}, side) for side in sides]
        self._inboxes = {request.side: Inbox(request) for request in requests}
        collectors = [
            partial(_collect, self._inboxes[request.side], Decoder(request, "memory"))
            for request in requests
        ]
        self._engine.health.open()
        self._worker = self._new_worker(collectors)
        self._runner = Runner(self._engine, self._worker)
        self._dispatcher = Dispatcher(targets, self._engine.rules.outbox)
        self._closing = threading.Lock()
        self._closed = False
        atexit.register(self._close_at_exit)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        return cls(**read_toml(path))

    @property
    def url(self) -> str | None:
        """The dashboard's address, if `serve` is set."""
        return self._server.url if self._server else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, record: Mapping[str, Any]) -> None:
        """Takes one record, without waiting for the disk. A bad one is set aside and counted."""
        if not self._push("predictions", record):
            raise RuntimeError("the monitor is closed")

    def add_label(self, record: Mapping[str, Any]) -> None:
        """As `update`, for a label that arrives separately, before or after its prediction."""
        self._require_join()
        if not self._push("labels", record):
            raise RuntimeError("the monitor is closed")

    def consume(
        self,
        records: Iterable[Mapping[str, Any]] | Source | Any = None,
        *,
        labels: Iterable[Mapping[str, Any]] | Source | Any = None,
        accept_gap: bool = False,
    ) -> None:
        """Reads an iterable of records, a source, a path or a table, and writes a checkpoint.

        `labels` takes the same forms, and no prediction expires while any of them are unread.
        It returns early if another thread closes the monitor.
        """
        given: dict[Side, Any] = {}
        if labels is not None:
            self._require_join()
            given["labels"] = labels
        if records is not None or not given:
            given["predictions"] = records
        sources = {side: as_source(each, self.config, side) for side, each in given.items()}
        self._consume(sources, ReadRequest(self.config, {}, accept_gap=accept_gap))

    def run(self, *, until_end: bool = False, accept_gap: bool = False) -> None:
        """Consumes the configured sources: until the monitor is closed, or what they hold now.

        With `accept_gap`, records that a source has lost are passed over, and the gap is recorded.
        """
        self._run(configured_sources(self.config, until_end=until_end), accept_gap=accept_gap)

    def query(
        self,
        since: object = None,
        until: object = None,
        *,
        where: Mapping[str, object] | None = None,
        window: str | timedelta | None = None,
    ) -> Report:
        """The metrics of the windows that overlap [since, until), with every record taken so far.

        Each is a time, or a duration such as "24h" that counts back from the stream's event time.
        `where` keeps one slice of a segment or a cross, as in {"country": "DE"}.
        `window` regroups the windows into longer ones, such as "1d".
        """
        self._check_process()
        self._worker.finish(self._engine.catch_up)
        return query_store(self.config, since, until, where, window)

    def explain(
        self,
        since: object = "24h",
        until: object = None,
        *,
        against: object = None,
        where: Mapping[str, object] | None = None,
        metric: str | None = None,
    ) -> "Explanation":
        """Where the model has got worse in that range, beside its baseline.

        With `against`, the baseline is the time from then until `since`. `where` is as in `query`.
        With `metric`, it explains that one, which may be a custom metric.
        """
        self._check_process()
        self._worker.finish(self._engine.catch_up)
        return explain_store(self.config, since, until, against, where, metric)

    def rebaseline(self, *rules: str, since: object = None) -> None:
        """Accepts the present as normal: the rules close their alerts, and learn new baselines.

        With no names, it is all that have one. With `since`, they learn from the stored windows.
        """
        self._check_process()
        if self._closed:
            raise RuntimeError("the monitor is closed")
        self._worker.finish(self._engine.catch_up)
        with closing(Store(self.config, writing=False)) as store:
            request_baseline(store, rules, since)
        self._worker.finish(self._engine.catch_up)

    def close(self) -> None:
        """Writes a last checkpoint, and frees the store. `query` still works afterwards."""
        self._check_process()
        with self._closing:
            self._closed = True
            was_reading = self._runner.stop()
            for inbox in self._inboxes.values():
                inbox.close()
            atexit.unregister(self._close_at_exit)
            try:
                if not was_reading:  # an interruption must be quick, and a restart carries on
                    with suppress(Exception):  # the last checkpoint raises it
                        self._worker.finish(self._engine.catch_up)
                        announce = partial(self._engine.announce, is_ending=True)
                        self._worker.submit(announce, checkpoint=True).wait()
                        if not self._is_temporary:
                            self._worker.finish(partial(self._engine.compact, settle=True))
                self._dispatcher.finish(is_hurried=was_reading)
                self._worker.submit(self._engine.health.close)
                self._worker.stop()
            finally:
                if self._server:
                    self._server.stop()
                if not self._worker.is_running:
                    self._store.close()

    def _new_engine(self) -> Engine:
        if self._store.state.get(DRIVER).is_bound:
            raise ConfigError(
                f"{self.config.state} is fed by Spark, whose checkpoint has its waiting "
                "predictions or its places in files: run it with --spark, or start a new state"
            )
        return Engine(self._store)

    def _new_server(self) -> "ServerProcess | None":
        if not self.config.serve:
            return None
        from streamkpi.outputs.server.access import validated
        from streamkpi.outputs.server.process import ServerProcess

        return ServerProcess([self.config], validated(self.config.serve))

    def _new_worker(self, inboxes: Sequence[Callable[[], Batch | None]]) -> Worker:
        return Worker(self._engine, inboxes)

    def _run(self, sources: Mapping[Side, Source], *, accept_gap: bool) -> None:
        """What stops it is kept in the store, for the dashboard."""
        self._worker.submit(self._engine.health.open)
        try:
            self._consume(
                sources, ReadRequest(self.config, {}, accept_gap=accept_gap, may_grow=True)
            )
        except (ConfigError, SourceError) as error:
            self._worker.submit(partial(self._engine.health.fail, str(error)), checkpoint=True)
            raise

    def _push(self, side: Side, record: object) -> bool:
        self._check_process()
        if self._worker.broken:
            raise RuntimeError("the monitor has stopped counting") from self._worker.broken
        waiting = self._inboxes[side].add(record)
        if waiting and waiting % RECORDS_PER_BATCH == 0:
            ticket = self._worker.submit()
            if waiting >= _MOST_WAITING_RECORDS:  # far faster than the engine: memory comes first
                ticket.wait()
        return waiting is not None

    def _consume(
        self, given: Mapping[Side, Source | Iterable[object]], request: ReadRequest
    ) -> None:
        self._check_process()
        if self._closed:
            raise RuntimeError("the monitor is closed")
        sources: dict[Side, Source] = {}
        pushers: dict[Side, ReadLoop] = {}
        for side, records in given.items():
            if isinstance(records, Source):
                sources[side] = records
            elif self.config.labels and isinstance(records, Sized):
                sources[side] = RecordSource(records)
            else:
                pushers[side] = partial(self._push_all, side, records)
        self._runner.run(sources, pushers, request)

    def _push_all(self, side: Side, records: Iterable[object], is_stopped: IsStopped) -> None:
        for record in records:
            if not self._push(side, record) or is_stopped():
                return

    def progress(self) -> Progress:
        engine, latest = self._engine, dict(self._runner.latest)
        lag = max(engine.rules.lags.values(), default=0)
        return Progress(engine.records, engine.rejected, latest, lag, self._opened_at)

    def firing_rules(self) -> list[str]:
        return self._engine.rules.firing_rules

    def latest_windows(self, count: int) -> list[Figures]:
        """As of the last checkpoint."""
        with closing(Store(self.config, writing=False)) as store:
            return latest_windows(store, count)

    def _require_join(self) -> None:
        if not self.config.labels:
            raise ConfigError(
                'labels is not set, so each record carries its own: give labels={"wait": "14d"}'
            )

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "a Monitor cannot be used after a fork: let each worker process write to Kafka, "
                "and run one monitor on the topic"
            )

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.close()


def _collect(inbox: Inbox, decoder: Decoder) -> Batch | None:
    batch = inbox.collect()
    return batch and decoder.decode(batch)


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
