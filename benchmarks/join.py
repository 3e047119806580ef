"""The label join beside bare SQLite, with 500,000 predictions pending, and alone with 20 million.

Each run is a process of its own, so that its memory and its writes are its own too. They are read
from /proc, so this needs Linux.
"""

import math
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from memory import from_proc

from streamkpi import Monitor

SMALL, LARGE = 500_000, 20_000_000
LABELS = 500_000
ROUNDS = 3
WINDOWS, SEGMENT_VALUES = 14 * 24, 50
ROWS_PER_BATCH = 2**16
TRICKLE_CHECKPOINTS, TRICKLE_LABELS = 50, 1000
START = 1_700_000_000 // 3600 * 3600
MOST_MEGABYTES, MOST_RESTART = 600, 0.1


class Run(NamedTuple):
    prediction_seconds: float  # for one
    label_seconds: float
    prediction_bytes: float
    label_bytes: float
    trickle_bytes: float
    store_bytes: float
    megabytes: float
    restart_seconds: float = math.nan  # until a label has been matched

    @property
    def rate(self) -> float:
        """Of events, each a prediction and its label."""
        return 1 / (self.prediction_seconds + self.label_seconds)


def report() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for size in (SMALL, LARGE):
            _in_a_process(_write_inputs, Path(folder) / str(size), size)
        rounds = [
            {
                (side, size): _in_a_process(side, Path(folder) / str(size), size)
                for side, size in ((_ours, SMALL), (_bare_sqlite, SMALL), (_ours, LARGE))
            }
            for _ in range(ROUNDS)
        ]
    print(
        "| Side | Pending | Events/s | Predictions/s | Labels/s | Bytes written per prediction "
        "| per label | per label, trickling | Bytes stored per prediction | Peak memory, MB |"
    )
    print("|---" * 10 + "|")
    for side, size in rounds[0]:
        run = Run(*map(statistics.median, zip(*(each[side, size] for each in rounds), strict=True)))
        figures = (size, run.rate, 1 / run.prediction_seconds, 1 / run.label_seconds, *run[2:-1])
        cells = " | ".join(f"{figure:,.0f}" for figure in figures)
        print(f"| {'streamkpi' if side is _ours else 'Bare SQLite'} | {cells} |")

    ours, bare, large = ([each[key] for each in rounds] for key in rounds[0])
    print("\n| Figure | Median (range) | Target |\n|---|---|---|")
    met = _row("Events/s beside bare SQLite", _ratios(ours, bare), least=0.5)
    met &= _row(f"Events/s with {LARGE:,} pending", _ratios(large, ours), least=0.7)
    met &= _row("Its peak memory, MB", [run.megabytes for run in large], most=MOST_MEGABYTES)
    restarts = [run.restart_seconds / (run.prediction_seconds * LARGE) for run in large]
    return (
        _row("Its restart, as a share of the time to fill it", restarts, most=MOST_RESTART) and met
    )


def _ratios(runs: list[Run], others: list[Run]) -> list[float]:
    return [run.rate / other.rate for run, other in zip(runs, others, strict=True)]


def _row(title: str, figures: list[float], least: float = 0, most: float = math.inf) -> bool:
    met = least <= (figure := statistics.median(figures)) < most
    target = f"At least {least}" if least else f"Under {most}"
    print(
        f"| {title} | {figure:.3g} ({min(figures):.3g}–{max(figures):.3g}) "
        f"| {target}{'' if met else ' MISSED'} |"
    )
    return met


def _write_inputs(folder: Path, size: int) -> None:
    chance = np.random.default_rng(0)
    text = chance.bytes(16 * size).hex().encode()
    ids = pa.array(np.frombuffer(text, "S32")).cast(pa.string())
    scores = chance.random(size)
    names = pa.array([f"country {at}" for at in range(SEGMENT_VALUES)])
    predictions = {
        "id": ids,
        "timestamp": START + np.arange(size) * (WINDOWS * 3600) // size,
        "y_score": scores,
        "country": names.take(chance.integers(0, SEGMENT_VALUES, size)),
    }
    chosen = chance.permutation(size)[:LABELS]
    truths = (chance.random(size) < scores).astype(np.int8)
    labels = pa.table({"id": ids.take(chosen), "y_true": truths[chosen]})
    folder.mkdir()
    for name, table in (("predictions", pa.table(predictions)), ("labels", labels)):
        with pa.ipc.new_stream(folder / name, table.schema) as file:
            file.write_table(table, ROWS_PER_BATCH)


def _ours(folder: Path, size: int) -> Run:
    with tempfile.TemporaryDirectory() as home:
        keys = {"state": Path(home) / "join.db", "segments": ["country"], "labels": {"wait": "14d"}}
        with Monitor(**keys) as monitor:
            run = _measure(
                folder, size, Path(home), monitor.consume, lambda x: monitor.consume(labels=x)
            )
        del monitor
        start = time.perf_counter()
        with Monitor(**keys) as monitor:
            monitor.consume(labels=_opened(folder / "labels").read_next_batch().slice(0, 1))
            run = run._replace(restart_seconds=time.perf_counter() - start)
        result = monitor.query().to_dict()
    if result["metrics"]["count"] != LABELS or len(result["windows"]) != WINDOWS:
        raise SystemExit(f"the join gives {result['events']}")
    return run


def _bare_sqlite(folder: Path, size: int) -> Run:
    """One table, as durable as the store, and a transaction for each batch."""

    def write(statement: str, *names: str) -> Callable[[pa.RecordBatchReader], None]:
        def each_batch(batches: pa.RecordBatchReader) -> None:
            for batch in batches:
                with database:
                    columns = (batch[name].to_pylist() for name in names)
                    database.executemany(statement, zip(*columns, strict=True))

        return each_batch

    with (
        tempfile.TemporaryDirectory() as home,
        closing(sqlite3.connect(Path(home) / "bare.db")) as database,
    ):
        database.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;
            PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 67108864;
            CREATE TABLE rows (id TEXT PRIMARY KEY, time, score, country, label) WITHOUT ROWID
        """)
        insert = "INSERT INTO rows VALUES (?, ?, ?, ?, NULL)"
        run = _measure(
            folder,
            size,
            Path(home),
            write(insert, "id", "timestamp", "y_score", "country"),
            write("UPDATE rows SET label = ? WHERE id = ?", "y_true", "id"),
        )
        (count,) = database.execute("SELECT count(label) FROM rows").fetchone()
    if count != LABELS:
        raise SystemExit(f"bare SQLite has {count:,} labels")
    return run


def _measure(
    folder: Path,
    size: int,
    home: Path,
    predict: Callable[[pa.RecordBatchReader], None],
    label: Callable[[pa.RecordBatchReader], None],
) -> Run:
    def cost(work: Callable[[], object], count: int) -> tuple[float, float]:
        seconds, written = time.perf_counter(), from_proc("io", "wchar")
        work()
        return (time.perf_counter() - seconds) / count, (from_proc("io", "wchar") - written) / count

    def lots(start: int, stop: int, step: int) -> Iterator[pa.RecordBatchReader]:
        return (labels.slice(at, step).to_reader() for at in range(start, stop, step))

    predicting = cost(lambda: predict(_opened(folder / "predictions")), size)
    labels = _opened(folder / "labels").read_all()
    trickled = TRICKLE_CHECKPOINTS * TRICKLE_LABELS
    _, trickle_bytes = cost(lambda: list(map(label, lots(0, trickled, TRICKLE_LABELS))), trickled)
    count = LABELS - trickled
    labelling = cost(lambda: label(labels.slice(trickled, count).to_reader()), count)
    return Run(
        *(predicting[0], labelling[0], predicting[1], labelling[1], trickle_bytes),
        store_bytes=max(file.stat().st_size for file in home.glob("*.db")) / size,
        megabytes=from_proc("status", "VmHWM") * 1024 / 1e6,
    )


def _opened(path: Path) -> pa.RecordBatchReader:
    return pa.ipc.open_stream(pa.OSFile(str(path)))  # not mapped, which would count as memory


def _in_a_process(work: Callable[[Path, int], Run | None], folder: Path, size: int) -> Run:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, folder, size).result()
