"""Reads and decodes sources, and hands their batches to the engine's worker."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue

from streamkpi.config.schema import Side
from streamkpi.engine.claims import Claims
from streamkpi.engine.engine import Engine
from streamkpi.engine.pacing import LabelPacer
from streamkpi.engine.worker import Ticket, Worker
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.preparation import prepare
from streamkpi.ingest.source import Batch, OnBatch, ReadRequest, Source
from streamkpi.state.feeds import Feed
from streamkpi.times import NO_TIME

IsStopped = Callable[[], bool]
ReadLoop = Callable[[IsStopped], None]  # reads until its records end, or it is stopped

_SECONDS_TO_TIDY_UP = 2
# Batches with the worker while the next is read. A topic's come in bursts, a fetch at a time.
_MOST_WAITING = 3
_MOST_POLLING = 4


class Runner:
    def __init__(self, engine: Engine, worker: Worker) -> None:
        self._engine, self._worker = engine, worker
        self._claims, self._pacer = Claims(), LabelPacer()
        self._runs: set[object] = set()  # one for each run that goes on
        self._stopped = threading.Event()
        self.latest: dict[Side, Batch] = {}

    def run(
        self, sources: Mapping[Side, Source], pushers: Mapping[Side, ReadLoop], request: ReadRequest
    ) -> None:
        """Reads side by side. Returns when all have ended, and raises as soon as one fails.

        `pushers` hand records over one at a time, since they may wait long for the next.
        """
        feeds = {side: Feed(side, x.is_endless, is_empty=x.is_empty) for side, x in sources.items()}
        inline: dict[Side, ReadLoop] = dict(pushers)
        threaded: list[ReadLoop] = []
        for side, source in sources.items():
            read = partial(self._read_all, source, feeds[side], request)
            if len(sources) + len(pushers) == 1 or source.needs_callers_thread:
                inline[side] = read
            else:
                threaded.append(read)
        if "labels" in pushers:
            feeds["labels"] = Feed("labels", is_pushed=True)
            inline["labels"] = partial(self._push_labels, pushers["labels"], feeds["labels"])
        with self.running(feeds.values()) as is_closed:
            labels_first = [inline[side] for side in sorted(inline)]
            _run_all(labels_first, threaded, is_closed)

    def read_in_turn(
        self, sources: Mapping[Side, Source], request: ReadRequest, on_batch: OnBatch
    ) -> None:
        """Reads one source after the other, as a report does."""
        feeds = {side: Feed(side) for side in sources}
        self._worker.submit(partial(self._engine.open, feeds.values()))
        with ExitStack() as stack:
            batches: dict[Side, Iterator[Batch]] = {
                side: stack.enter_context(closing(self._read(source, feeds[side], request)))
                for side, source in sources.items()
            }
            labels = batches.get("labels", iter(()))
            # Labels are cheaper after their predictions, but a fault in their source should show
            # at once.
            for batch in chain(islice(labels, 1), batches["predictions"], labels):
                on_batch(batch)

    @contextmanager
    def running(self, feeds: Collection[Feed]) -> Iterator[IsStopped]:
        """The feeds are open meanwhile. Afterwards, all that they gave is saved and evaluated."""
        engine, worker = self._engine, self._worker
        self._runs.add(run := object())
        try:
            try:
                worker.submit(partial(engine.open, feeds))
                yield self._stopped.is_set
            finally:
                worker.submit(partial(engine.close, feeds), checkpoint=True).wait()
            worker.finish(engine.catch_up)
            worker.finish(engine.aggregate_matches)
        finally:
            self._runs.discard(run)

    def stop(self) -> bool:
        """Returns whether anything was being read."""
        self._stopped.set()
        return bool(self._runs)

    def _push_labels(self, push: ReadLoop, feed: Feed, is_stopped: IsStopped) -> None:
        push(is_stopped)
        if not is_stopped():
            self._worker.submit(feed.end)

    def _read_all(
        self, source: Source, feed: Feed, request: ReadRequest, is_stopped: IsStopped
    ) -> None:
        for _ in self._read(source, feed, request, is_stopped):
            pass

    def _read(
        self,
        source: Source,
        feed: Feed,
        request: ReadRequest,
        is_stopped: IsStopped = lambda: False,
    ) -> Generator[Batch, None, None]:
        """Yields each batch once the worker has it."""
        engine, worker, side = self._engine, self._worker, feed.side
        claim = self._claims.start()
        worker.submit(checkpoint=True).wait()
        request = replace(request, side=side, positions=engine.saved_positions[side])
        tickets: deque[Ticket] = deque()
        with closing(source):
            try:
                for batch in decoded(source, request):
                    if is_stopped():
                        break
                    if batch:
                        positions = {f"{side} {name}": at for name, at in batch.positions.items()}
                        self._claims.take(claim, positions, source.name)
                        time = prepare(batch, request.config, worker.is_busy)
                        if side == "labels":
                            self._pacer.wait_for(time)
                        tickets.append(worker.submit(partial(engine.add, batch, feed)))
                        if side == "predictions" and not engine.is_report:
                            self._pacer.on_predictions(batch, time)
                        self.latest[side] = batch
                        if len(tickets) > (_MOST_WAITING if source.is_topic else 1):
                            tickets.popleft().wait()
                        yield batch
                        if batch.drained_at and not batch.size:
                            self._rest(source)
                    self._acknowledge(source, side)
                else:
                    worker.submit(feed.end)
            finally:
                last = worker.submit(checkpoint=True)
                if side == "predictions":
                    self._pacer.on_predictions(Batch(), NO_TIME)
                self._claims.end(claim)
                last.wait()
                self._acknowledge(source, side)

    def _rest(self, source: Source) -> None:
        """Among many engines, an idle one polls its files or its database less often."""
        neighbours = self._worker.neighbours
        if source.waits_for_more and not source.is_topic and neighbours.count > _MOST_POLLING:
            self._stopped.wait(neighbours.idle_seconds)

    def _acknowledge(self, source: Source, side: Side) -> None:
        """For lag monitors only: a restart seeks from the store."""
        if not self._engine.is_report:
            source.acknowledge(self._engine.saved_positions[side])


def _run_all(inline: list[ReadLoop], threaded: list[ReadLoop], is_closed: IsStopped) -> None:
    """Runs some loops in turn on this thread, and each of the others on one of its own."""
    outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
    stop = threading.Event()

    def is_stopped() -> bool:
        return stop.is_set() or is_closed()

    def run_on_thread(read: ReadLoop) -> None:
        try:
            read(is_stopped)
        except BaseException as error:
            outcomes.put(error)
            stop.set()
        else:
            outcomes.put(None)

    name = threading.current_thread().name  # by which a fleet tells whose a log line is
    threads = [
        threading.Thread(target=run_on_thread, args=[read], name=name, daemon=True)
        for read in threaded
    ]
    try:
        for thread in threads:
            thread.start()
        for read in inline:
            read(is_stopped)
        for _ in threads:
            if error := outcomes.get():
                raise error
    finally:
        stop.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join(_SECONDS_TO_TIDY_UP)  # nothing can wake a read of standard input
