"""Reads a monitor's sources side by side, and hands their batches to its worker."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from queue import SimpleQueue

from streamkpi.connectors.memory import RecordSource
from streamkpi.engine.claims import Claims
from streamkpi.engine.engine import Engine
from streamkpi.engine.worker import Ticket, Worker
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import Batch, ReadRequest, Side, Source
from streamkpi.state.feeds import Feed

IsStopped = Callable[[], bool]
Reading = Callable[[IsStopped], None]

_SECONDS_TO_TIDY_UP = 2


class Feeder:
    def __init__(self, engine: Engine, worker: Worker) -> None:
        self._engine, self._worker = engine, worker
        self._claims = Claims()
        self._feeding: set[object] = set()  # one for each reading that goes on
        self._is_stopped = False
        self.latest: dict[Side, Batch] = {}

    def feed(
        self, sources: Mapping[Side, Source], streams: Mapping[Side, Reading], request: ReadRequest
    ) -> None:
        """Returns when all have ended, and raises as soon as one fails.

        `streams` hand records over one at a time, since they may wait long for the next.
        """
        feeds = {side: Feed(side, source.is_endless) for side, source in sources.items()}
        # The caller's own iterators may be tied to its thread.
        here: dict[Side, Reading] = dict(streams)
        aside: list[Reading] = []
        for side, source in sources.items():
            read = partial(self._read, source, feeds[side], replace(request, side=side))
            if len(sources) + len(streams) == 1 or isinstance(source, RecordSource):
                here[side] = read
            else:
                aside.append(read)
        if "labels" in streams:
            feeds["labels"] = Feed("labels", is_handed_over=True)
            here["labels"] = partial(self._take_labels, streams["labels"], feeds["labels"])
        with self.reading(feeds.values()) as is_closed:
            _run_all([here[side] for side in sorted(here)], aside, is_closed)  # labels first

    @contextmanager
    def reading(self, feeds: Collection[Feed]) -> Iterator[IsStopped]:
        """The feeds are open meanwhile. Afterwards, all that they gave is saved and judged."""
        engine, worker = self._engine, self._worker
        self._feeding.add(reading := object())
        try:
            try:
                worker.submit(partial(engine.open, feeds))
                yield lambda: self._is_stopped
            finally:
                worker.submit(partial(engine.close, feeds), checkpoint=True).wait()
            worker.finish(engine.catch_up)
            worker.finish(engine.fold_some)
        finally:
            self._feeding.discard(reading)

    def stop(self) -> bool:
        """Returns whether anything was being read."""
        self._is_stopped = True
        return bool(self._feeding)

    def _take_labels(self, take: Reading, feed: Feed, is_stopped: IsStopped) -> None:
        take(is_stopped)
        if not is_stopped():
            self._worker.submit(feed.end)

    def _read(
        self, source: Source, feed: Feed, request: ReadRequest, is_stopped: IsStopped
    ) -> None:
        engine, worker, side = self._engine, self._worker, request.side
        claim = self._claims.start()
        worker.submit(checkpoint=True).wait()
        request = replace(request, positions=engine.saved_positions[side])
        folding: Ticket | None = None
        with closing(source):
            try:
                for batch in decoded(source, request):
                    if is_stopped():
                        break
                    if batch:
                        partitions = (f"{side} {name}" for name in batch.positions)
                        self._claims.take(claim, partitions, source.name)
                        # One batch is folded while the next is read, and no more pile up.
                        previous, folding = folding, worker.submit(partial(engine.add, batch, feed))
                        self.latest[side] = batch
                        if previous:
                            previous.wait()
                    # For lag monitors only: a restart seeks from the store.
                    source.acknowledge(engine.saved_positions[side])
                else:
                    worker.submit(feed.end)
            finally:
                last = worker.submit(checkpoint=True)
                self._claims.end(claim)
                last.wait()
                source.acknowledge(engine.saved_positions[side])


def _run_all(here: list[Reading], aside: list[Reading], is_closed: IsStopped) -> None:
    """Runs some readings in turn on this thread, and each of the others on one of its own."""
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    stop = threading.Event()

    def is_stopped() -> bool:
        return stop.is_set() or is_closed()

    def run_aside(read: Reading) -> None:
        try:
            read(is_stopped)
        except BaseException as error:
            outcomes.put(error)
            stop.set()
        else:
            outcomes.put(None)

    threads = [threading.Thread(target=run_aside, args=[read], daemon=True) for read in aside]
    try:
        for thread in threads:
            thread.start()
        for read in here:
            read(is_stopped)
        for _ in threads:
            if error := outcomes.get():
                raise error
    finally:
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_SECONDS_TO_TIDY_UP)  # nothing can wake a read of standard input
