"""The label join beside bare SQLite, with 500,000 predictions pending and with 5 million.

Each run is a process of its own, so that its memory and its writes are its own too. They are read
from /proc, so this needs Linux.
"""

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

SIZES = (500_000, 5_000_000)
LABELS = 500_000
ROUNDS = 3
WINDOWS, SEGMENT_VALUES = 14 * 24, 50
ROWS_PER_BATCH = 2**16
TRICKLE_CHECKPOINTS, TRICKLE_LABELS = 50, 1000
START = 1_700_000_000 // 3600 * 3600
MOST_MEGABYTES = 500


class Run(NamedTuple):
    prediction_seconds: float  # for one
    label_seconds: float
    prediction_bytes: float
    label_bytes: float
    trickle_bytes: float
    store_bytes: float
    megabytes: float

    @property
    def rate(self) -> float:
        """Of events, each a prediction and its label."""
        return 1 / (self.prediction_seconds + self.label_seconds)


def report() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        for size in SIZES:
            _in_a_process(_write_inputs, Path(folder) / str(size), size)
        rounds = [
            {
                (side, size): _in_a_process(side, Path(folder) / str(size), size)
                for size in SIZES
                for side in (_ours, _bare_sqlite)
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
        figures = (size, run.rate, 1 / run.prediction_seconds, 1 / run.label_seconds, *run[2:])
        cells = " | ".join(f"{figure:,.0f}" for figure in figures)
        print(f"| {'streamkpi' if side is _ours else 'Bare SQLite'} | {cells} |")

    small, large = SIZES
    print("\n| Events/s | Ratio (range) | Target |\n|---|---|---|")
    met = max(each[_ours, large].megabytes for each in rounds) < MOST_MEGABYTES
    for title, ours, other in (
        (f"Beside bare SQLite, {small:,} pending", (_ours, small), (_bare_sqlite, small)),
        (f"Beside bare SQLite, {large:,} pending", (_ours, large), (_bare_sqlite, large)),
        (f"With {large:,} pending, beside {small:,}", (_ours, large), (_ours, small)),
    ):
        ratios = [each[ours].rate / each[other].rate for each in rounds]
        ratio = statistics.median(ratios)
        met &= ratio >= 0.5
        print(
            f"| {title} | {ratio:.2f}× ({min(ratios):.2f}–{max(ratios):.2f}) "
            f"| 0.5×{'' if ratio >= 0.5 else ' MISSED'} |"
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
    with (
        tempfile.TemporaryDirectory() as home,
        Monitor(
            state=Path(home) / "join.db", window="1h", segments=["country"], labels={"wait": "14d"}
        ) as monitor,
    ):
        run = _measure(
            folder, size, Path(home), monitor.consume, lambda some: monitor.consume(labels=some)
        )
        result = monitor.query().to_dict()
    if result["metrics"]["count"] != LABELS or len(result["windows"]) != WINDOWS:
        raise SystemExit(f"the join gives {result['events']}")
    return run


def _bare_sqlite(folder: Path, size: int) -> Run:
    """One table, with the store's own settings, and a transaction for each batch."""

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
