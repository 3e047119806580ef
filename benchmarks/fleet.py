"""`streamkpi run FOLDER` on a real broker: models that share a topic, and models that are idle."""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
from logs import binary_log, filled_topic

from broker import Broker
from streamkpi import MonitorReader

MESSAGES, MODELS, IDLE_MODELS, ROUNDS = 1_000_000, 12, 100, 3
MOST_TIMES, MOST_MEGABYTES, MOST_IDLE_MEGABYTES, MOST_IDLE_CORES = 2, 600, 1000, 0.05
SECONDS_TO_SETTLE, SECONDS_IDLE = 20, 30


def fleet_in(folder: Path, source: str, models: int, *, is_filtered: bool = True) -> Path:
    folder.mkdir()
    (folder / "_common.toml").write_text(
        f'segments = ["country", "version"]\npredictions.source = "{source}"\nserve.port = 0\n'
        'alerts = [{ name = "loss", drift = "loss" }]\n'
    )
    for at in range(models):
        where = f'predictions.where.model = "m{at}"' * is_filtered
        (folder / f"m{at}.toml").write_text(f'extends = "_common.toml"\n{where}')
    return folder


def started(*arguments: object) -> psutil.Popen:
    command = [sys.executable, "-m", "streamkpi", "run", *map(str, arguments)]
    return psutil.Popen(command, stderr=subprocess.DEVNULL)


def family(process: psutil.Popen) -> list[psutil.Process]:
    return [process, *process.children()]


def megabytes(process: psutil.Popen) -> float:
    with suppress(psutil.Error):
        return sum(each.memory_info().rss for each in family(process)) / 1e6
    return 0


def read_to_the_end(path: Path) -> tuple[float, float]:
    """The seconds, and the most memory."""
    start, process, peak = time.perf_counter(), started(path, "--until-end"), 0.0
    while process.poll() is None:
        peak = max(peak, megabytes(process))
        time.sleep(0.05)
    seconds, files = time.perf_counter() - start, path.glob("m*.toml") if path.is_dir() else [path]
    if sum(MonitorReader(x).query().to_dict()["metrics"]["count"] for x in files) != MESSAGES:
        raise SystemExit("the fleet has not counted every message once")
    return seconds, peak


def idle(folder: Path) -> tuple[float, float]:
    """Its memory, and the share of a core."""

    def used() -> float:
        return sum(sum(each.cpu_times()[:2]) for each in family(process))

    with started(folder) as process:
        try:
            time.sleep(SECONDS_TO_SETTLE)
            before = used()
            time.sleep(SECONDS_IDLE)
            return megabytes(process), (used() - before) / SECONDS_IDLE
        finally:
            process.terminate()


def log_of(messages: int, models: int) -> pa.Table:
    names = pa.array([f"m{at}" for at in range(models)])
    chosen = names.take(np.random.default_rng(4).integers(0, models, messages))
    return binary_log(messages, 24).append_column("model", chosen)


def report() -> bool:
    with tempfile.TemporaryDirectory() as home, Broker(Path(home)) as broker:
        source, rounds = broker.url(filled_topic(broker, log_of(MESSAGES, MODELS))), []
        for at in range(ROUNDS):
            one = fleet_in(Path(home, f"one{at}"), source, 1, is_filtered=False) / "m0.toml"
            many = fleet_in(Path(home, f"many{at}"), source, MODELS)
            rounds.append((read_to_the_end(one)[0], *read_to_the_end(many)))
        source = broker.url(filled_topic(broker, log_of(100 * IDLE_MODELS, IDLE_MODELS)))
        memory, cores = idle(fleet_in(Path(home, "idle"), source, IDLE_MODELS))
    alone, together, peak = map(statistics.median, zip(*rounds, strict=True))
    times = f"{together / alone:.2f}× ({together:.1f} s against {alone:.1f} s)"
    rows = [
        ("Twelve models' time, against one model's", times, together / alone, MOST_TIMES, "×"),
        ("Their memory, with the server", f"{peak:.0f} MB", peak, MOST_MEGABYTES, " MB"),
        ("A hundred idle models' memory", f"{memory:.0f} MB", memory, MOST_IDLE_MEGABYTES, " MB"),
        ("Their share of a core", f"{cores:.3f}", cores, MOST_IDLE_CORES, ""),
    ]
    print("| Measure | Got | At most |\n|---|---|---|")
    for name, text, value, most, unit in rows:
        print(f"| {name} | {text} | {most:,}{unit}{' MISSED' * (value > most)} |")
    return all(value <= most for _, _, value, most, _ in rows)
