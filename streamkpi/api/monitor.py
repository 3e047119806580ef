"""`Monitor`: the engine on its own thread, fed by any number of others."""

import atexit
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from streamkpi.api.reports import query_store
from streamkpi.connectors.iterators import RECORDS_PER_BATCH, Inbox
from streamkpi.connectors.sources import as_source, configured_source
from streamkpi.monitor.claims import Claims
from streamkpi.monitor.config import make_config, read_toml
from streamkpi.monitor.engine import Engine
from streamkpi.monitor.source import Batch, Request, Source
from streamkpi.monitor.store import Store
from streamkpi.monitor.summary import Summary, latest_windows
from streamkpi.monitor.worker import Ticket, Worker
from streamkpi.outputs.report import Report

_MOST_WAITING_RECORDS = 2**18


class Status(NamedTuple):
    """Since the monitor was opened."""

    read: int
    rejected: int
    latest: Batch | None


class Monitor:
    """Keeps a model's metrics by window and segment, in a store that survives restarts.

    Keyword arguments are the configuration's keys. Without `state`, the store is temporary.
    Any number of threads may feed and query one monitor.
    """

    def __init__(self, **configuration: Any) -> None:
        config = make_config(configuration).with_window()
        self._pid = os.getpid()
        if not config.state:
            folder = tempfile.mkdtemp(prefix="streamkpi-")
            weakref.finalize(self, _remove_folder, folder, self._pid)
            config = replace(config, state=str(Path(folder) / "state.db"))
        # Absolute, because the program may change its folder later.
        self._config = replace(config, state=str(Path(config.state or "").absolute()))
        self._store = Store(self._config, writing=True)
        try:
            self._engine = Engine(self._store)
        except BaseException:
            self._store.close()
            raise
        self._inbox = Inbox(self._config)
        self._worker = Worker(self._engine, self._inbox.collect)
        self._closing = threading.Lock()
        self._closed = False
        self._claims = Claims()
        self._latest: Batch | None = None
        atexit.register(self._close_at_exit)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> Self:
        return cls(**read_toml(path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update(self, record: Mapping[str, Any]) -> None:
        """Takes one record, without waiting for the disk. A bad one is set aside and counted."""
        if not self._take(record):
            raise RuntimeError("the monitor is closed")

    def consume(self, records: Iterable[Mapping[str, Any]] | Source | Any) -> None:
        """Reads an iterable of records, a source, a path or a table, and writes a checkpoint.

        It returns early if another thread closes the monitor.
        """
        self._check_process()
        if self._closed:
            raise RuntimeError("the monitor is closed")
        source = as_source(records, self._config)
        if isinstance(source, Source):
            self._consume_source(source)
            return
        for record in source:
            if not self._take(record):
                break
        self._checkpoint()

    def run(self, *, until_end: bool = False) -> None:
        """Consumes the configured source: until the monitor is closed, or what it holds now."""
        self.consume(configured_source(self._config, until_end=until_end))

    def query(self, since: object = None, until: object = None) -> Report:
        """The metrics of the windows that overlap [since, until), with every record taken so far.

        Each is a time, or a duration such as "24h" that counts back from the stream's event time.
        """
        self._check_process()
        self._checkpoint()
        return query_store(self._config, since, until)

    def close(self) -> None:
        """Writes a last checkpoint, and frees the store. `query` still works afterwards."""
        self._check_process()
        with self._closing:
            self._closed = True
            self._inbox.close()
            atexit.unregister(self._close_at_exit)
            try:
                self._worker.stop()
            finally:
                if not self._worker.is_running:
                    self._store.close()

    def _take(self, record: object) -> bool:
        self._check_process()
        if self._worker.broken:
            raise RuntimeError("the monitor has stopped counting") from self._worker.broken
        waiting = self._inbox.add(record)
        if waiting and waiting % RECORDS_PER_BATCH == 0:
            ticket = self._worker.submit()
            if waiting >= _MOST_WAITING_RECORDS:  # far faster than the engine: memory comes first
                ticket.wait()
        return waiting is not None

    def _consume_source(self, source: Source) -> None:
        claim = self._claims.start()
        self._checkpoint()
        folding: Ticket | None = None
        with closing(source):
            try:
                for batch in source._batches(Request(self._config, self._engine.saved_positions)):
                    if self._closed:
                        break
                    if batch:
                        self._claims.take(claim, batch.positions, source.name)
                        # One batch is folded while the next is read, and no more pile up.
                        previous, folding = folding, self._worker.submit(batch)
                        self._latest = batch
                        if previous:
                            previous.wait()
                    # For lag monitors only: a restart seeks from the store.
                    source._acknowledge(self._engine.saved_positions)
            finally:
                last = self._worker.submit(Batch(source=source.name, is_last=True), checkpoint=True)
                self._claims.end(claim)
                last.wait()
                source._acknowledge(self._engine.saved_positions)

    def _status(self) -> Status:
        return Status(self._engine.records, self._engine.rejected, self._latest)

    def _latest_windows(self, count: int) -> list[Summary]:
        """As of the last checkpoint."""
        with closing(Store(self._config, writing=False)) as store:
            return latest_windows(store, count)

    def _checkpoint(self) -> None:
        self._worker.submit(checkpoint=True).wait()

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "a Monitor cannot be used after a fork: let each worker process write to Kafka, "
                "and run one monitor on the topic"
            )

    def _close_at_exit(self) -> None:
        if os.getpid() == self._pid:
            self.close()


def _remove_folder(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
