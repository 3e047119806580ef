"""`report` on ten times the rows, and on messy files, each beside the clean file."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from memory import peak_megabytes

ROWS = 500_000
ROUNDS = 3


class Case(NamedTuple):
    name: str
    file: str
    beside: str
    most_time: float | None = None  # as a ratio
    most_memory: float | None = None


CASES = [
    Case("CSV, ten times the rows", "long.csv", "clean.csv", 12, 1.25),
    Case("JSON Lines, ten times the rows", "long.jsonl", "clean.jsonl", 12, 1.25),
    Case("A JSON array, ten times the rows", "long.json", "clean.json", 12, 1.25),
    Case("Parquet, ten times the rows", "long.parquet", "clean.parquet", 12, 1.25),
    Case("CSV, 1% bad", "bad.csv", "clean.csv", 2),
    Case("JSON Lines, 1% bad", "bad.jsonl", "clean.jsonl", 2),
    Case("CSV with decimal commas and day-first times", "german.csv", "clean.csv"),
]


def report() -> bool:
    print(
        "| File | Time, beside the clean file (range) | Peak MB | Clean file's peak MB | Target |"
    )
    print("|---|---|---|---|---|")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        _child("write", folder)
        for case in CASES:
            rounds = [
                [_child("read", f"{folder}/{name}") for name in (case.file, case.beside)]
                for _ in range(ROUNDS)
            ]
            ratios = [ours["seconds"] / clean["seconds"] for ours, clean in rounds]
            peak, clean_peak = (max(each[side]["peak"] for each in rounds) for side in (0, 1))
            ratio = statistics.median(ratios)
            missed = ratio > (case.most_time or ratio)
            missed |= bool(case.most_memory and peak > case.most_memory * clean_peak)
            met &= not missed
            target = f"At most {case.most_time}×{' MISSED' * missed}" if case.most_time else ""
            print(
                f"| {case.name} | {ratio:.1f}× ({min(ratios):.1f}–{max(ratios):.1f}) "
                f"| {peak:,.0f} | {clean_peak:,.0f} | {target} |",
                flush=True,
            )
    return met


def _child(*arguments: str) -> dict[str, float]:
    """A process of its own, so that its peak memory is its own."""
    command = [sys.executable, __file__, *arguments]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def _read(path: str) -> dict[str, float]:
    import streamkpi

    streamkpi.report([{"y_true": 1, "y_score": 0.5}])  # loads the libraries
    start = time.perf_counter()
    result = streamkpi.report(path, window="1d", segments=["country"]).to_dict()
    seconds = time.perf_counter() - start
    name = Path(path).stem
    expected = ROWS * 10 if name == "long" else ROWS * 99 // 100 if name == "bad" else ROWS
    assert result["metrics"]["count"] == expected, result["events"]
    return {"seconds": seconds, "peak": peak_megabytes()}


def _write(folder: str) -> dict[str, float]:
    import numpy as np
    import pandas as pd

    for name, count in (("long", 10 * ROWS), ("clean", ROWS)):
        generator = np.random.default_rng(0)
        seconds = np.sort(generator.integers(0, 7 * 86_400, count)).astype("m8[s]")
        times, scores = np.datetime64("2026-01-10") + seconds, generator.random(count)
        frame = pd.DataFrame(
            {
                "timestamp": np.datetime_as_string(times),
                "y_true": (generator.random(count) < scores).astype(int),
                "y_score": scores,
                "country": generator.choice(["BR", "DE", "IN", "JP", "US"], count),
            }
        )
        frame.to_csv(f"{folder}/{name}.csv", index=False)
        frame.to_json(f"{folder}/{name}.jsonl", orient="records", lines=True)
        frame.to_json(f"{folder}/{name}.json", orient="records")
        frame.to_parquet(f"{folder}/{name}.parquet")
    frame.assign(timestamp=times).to_csv(
        f"{folder}/german.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %T"
    )
    for suffix in ("csv", "jsonl"):
        lines = Path(f"{folder}/clean.{suffix}").read_text().splitlines()
        for turn, at in enumerate(range(50, len(lines), 100)):
            lines[at] = _SPOILERS[turn % len(_SPOILERS)](lines[at])
        Path(f"{folder}/bad.{suffix}").write_text("\n".join(lines) + "\n")
    return {}


_SPOILERS: list[Callable[[str], str]] = [
    lambda line: line + ",more",
    lambda line: line.replace("2026", "soon", 1),
    lambda line: line.replace("0.", "x.", 1) if "0." in line else line + ",more",
]

if __name__ == "__main__":
    print(json.dumps({"read": _read, "write": _write}[sys.argv[1]](sys.argv[2])))
