"""One model of a fleet: its monitor, and the thread that feeds it."""

import logging
import threading
from collections.abc import Callable, Sequence

from msgspec import to_builtins

from streamkpi.api.monitor import Monitor
from streamkpi.config.schema import KAFKA_SCHEME, Config, Side
from streamkpi.connectors.kafka.shared.source import SharedTopics
from streamkpi.connectors.kafka.source import KafkaSource
from streamkpi.connectors.sources import source_at
from streamkpi.engine.neighbours import Neighbours
from streamkpi.engine.worker import Worker
from streamkpi.errors import ConfigError, SourceError, StoreError
from streamkpi.ingest.source import Batch, Source

THREAD_PREFIX = "model "

log = logging.getLogger("streamkpi")


class _FleetMonitor(Monitor):
    def __init__(self, config: Config, neighbours: Neighbours) -> None:
        self._neighbours = neighbours
        super().__init__(**to_builtins(config))

    def _new_server(self) -> None:
        """The fleet has one for all."""

    def _new_worker(self, inboxes: Sequence[Callable[[], Batch | None]]) -> Worker:
        return Worker(self._engine, (), THREAD_PREFIX + self.config.name, self._neighbours)

    def read(self, sources: dict[Side, Source], *, accept_gap: bool) -> None:
        self._run(sources, accept_gap=accept_gap)


class Model:
    """A model's error stops only that model, and is kept as its `failure`."""

    def __init__(self, config: Config, on_end: Callable[[], None], previous: Config | None) -> None:
        """`previous` is the configuration that a reload has replaced with this one."""
        self.previous = previous
        self.config, self._on_end = config, on_end
        self.monitor: _FleetMonitor | None = None
        self.failure: BaseException | None = None
        self.has_ended = False
        self.is_started = self._is_stopping = False
        self._thread: threading.Thread | None = None
        self._sources: dict[Side, Source] = {}

    def open(self, topics: SharedTopics | None, neighbours: Neighbours, *, until_end: bool) -> None:
        thread, config = threading.current_thread(), self.config
        name, thread.name = thread.name, THREAD_PREFIX + config.name
        try:
            self.monitor = _FleetMonitor(config, neighbours)
            for side, address in config.addresses().items():
                self._sources[side] = source = (
                    topics.source(address, config, until_end=until_end)
                    if topics and address.startswith(KAFKA_SCHEME)
                    else source_at(address, config, side, until_end=until_end)
                )
                if isinstance(source, KafkaSource) and (old := self.previous):
                    is_same_topic = old.addresses().get(side) == address
                    source.has_worked = is_same_topic and old.kafka == config.kafka
        except Exception as error:
            self._end(error)
        finally:
            thread.name = name

    def start(self, *, accept_gap: bool) -> None:
        self.is_started = True
        if not self.has_ended:
            name = THREAD_PREFIX + self.config.name
            self._thread = threading.Thread(
                target=self._run, args=[accept_gap], name=name, daemon=True
            )
            self._thread.start()

    def stop(self) -> None:
        """Writes a last checkpoint. The thread ends with its source's next batch."""
        self._is_stopping = True
        try:
            if self.monitor and not self.has_ended:
                self.monitor.close()
        except Exception as error:
            self.failure = self.failure or error
            log.error("%s could not write its last checkpoint: %s", self.config.name, error)

    @property
    def has_read(self) -> bool:
        return bool(self.monitor and self.monitor.progress().read)

    def join(self, seconds: float) -> None:
        if self._thread:
            self._thread.join(seconds)

    def _run(self, accept_gap: bool) -> None:
        assert self.monitor
        try:
            self.monitor.read(self._sources, accept_gap=accept_gap)
        except Exception as error:
            self._end(None if self._is_stopping else error)
        else:
            self._end(None)

    def _end(self, error: Exception | None) -> None:
        try:
            if self.monitor and not self._is_stopping:
                self.monitor.close()
        except Exception as last:
            error = error or last
        self.failure, self.has_ended = self.failure or error, True
        self._on_end()


def is_expected(error: BaseException) -> bool:
    """Its message says all, so it needs no traceback."""
    return isinstance(error, ConfigError | SourceError | StoreError)
