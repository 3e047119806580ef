"""Times each job and its peer in turns, so that both meet the same noise."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from river import metrics as river
from river import stats
from sklearn import metrics as sklearn

import streamkpi

ROUNDS = 5
AGREEMENT = 1e-9


class Race(NamedTuple):
    """Both sides return a figure, which must agree: that shows that they did the same job."""

    work: str
    peer_name: str
    ours: Callable[[], float]
    peer: Callable[[], float]
    events: int
    target: float | None = None


def report() -> bool:
    print("| Work | Peer | Ours, ns/event | Peer, ns/event | Ratio (range) | Target |")
    print("|---|---|---|---|---|---|")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for race in (*_accumulator_races(), *_file_races(Path(folder))):
            rounds = [_round(race) for _ in range(ROUNDS)]
            ours, peer = map(statistics.median, zip(*rounds, strict=True))
            ratios = [peer / ours for ours, peer in rounds]
            ratio = statistics.median(ratios)
            missed = race.target is not None and ratio < race.target
            met &= not missed
            target = f"{race.target}×{' MISSED' if missed else ''}" if race.target else ""
            print(
                f"| {race.work} | {race.peer_name} | {ours:,.0f} | {peer:,.0f} "
                f"| {ratio:.1f}× ({min(ratios):.1f}–{max(ratios):.1f}) | {target} |",
                flush=True,
            )
    return met


def _round(race: Race) -> tuple[float, float]:
    times, figures = [], []
    for side in (race.ours, race.peer):
        start = time.perf_counter_ns()
        figures.append(side())
        times.append((time.perf_counter_ns() - start) / race.events)
    if not abs(figures[0] - figures[1]) < AGREEMENT:
        raise SystemExit(f"{race.work}: ours gives {figures[0]}, and the peer {figures[1]}")
    return times[0], times[1]


def _binary_events(count: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    scores = 1 / (1 + np.exp(-generator.normal(0, 2, count)))
    return (generator.random(count) < scores).astype(np.int64), scores


def _river_binary(events: Iterator[tuple[int, float]]) -> float:
    confusion, loss, auc = river.ConfusionMatrix(), river.LogLoss(), river.ROCAUC()
    f1 = river.F1(cm=confusion)
    for label, score in events:
        confusion.update(label, score >= 0.5)
        loss.update(label, score)
        auc.update(label, score)
    f1.get(), auc.get()
    return loss.get()


def _accumulator_races() -> Iterator[Race]:
    labels, scores = _binary_events(4_000_000)
    events = list(zip(labels[:300_000].tolist(), scores[:300_000].tolist(), strict=True))

    def update() -> float:
        metrics = streamkpi.BinaryMetrics()
        for label, score in events:
            metrics.update(label, score)
        return metrics.result()["log_loss"]

    def update_many() -> float:
        metrics = streamkpi.BinaryMetrics()
        metrics.update_many(labels, scores)
        return metrics.result()["log_loss"]

    def scikit_learn() -> float:
        sklearn.confusion_matrix(labels, scores >= 0.5)
        sklearn.roc_auc_score(labels, scores)
        return sklearn.log_loss(labels, scores)

    generator = np.random.default_rng(0)
    pairs = (generator.normal(100, 10, (300_000, 1)) + generator.normal(size=(300_000, 2))).tolist()

    def update_regression() -> float:
        metrics = streamkpi.RegressionMetrics()
        for truth, prediction in pairs:
            metrics.update(truth, prediction)
        return metrics.result()["rmse"]

    def river_regression() -> float:
        mae, rmse, r2, mad = river.MAE(), river.RMSE(), river.R2(), stats.MAD()
        for truth, prediction in pairs:
            mae.update(truth, prediction)
            rmse.update(truth, prediction)
            r2.update(truth, prediction)
            mad.update(truth - prediction)
        return rmse.get()

    yield Race(
        "`BinaryMetrics.update`",
        "River: ConfusionMatrix, LogLoss, ROCAUC",
        update,
        lambda: _river_binary(iter(events)),
        len(events),
        target=40,
    )
    yield Race(
        "`BinaryMetrics.update_many`, 4 million",
        "scikit-learn: confusion_matrix, log_loss, roc_auc_score",
        update_many,
        scikit_learn,
        len(labels),
        target=30,
    )
    yield Race(
        "`RegressionMetrics.update`",
        "River: MAE, RMSE, R2, stats.MAD",
        update_regression,
        river_regression,
        len(pairs),
    )


def _file_races(folder: Path) -> Iterator[Race]:
    count, segments = 1_000_000, ["country", "version"]
    labels, scores = _binary_events(count)
    generator = np.random.default_rng(1)
    seconds = np.sort(generator.integers(0, 7 * 86_400, count))
    frame = pd.DataFrame(
        {
            "timestamp": np.datetime_as_string(
                np.datetime64("2026-01-01") + seconds.astype("m8[s]")
            ),
            "y_true": labels,
            "y_score": scores,
            "country": generator.choice(["BR", "DE", "IN", "JP", "US"], count),
            "version": generator.choice(["v1", "v2"], count),
        }
    )
    frame.to_json(folder / "log.jsonl", orient="records", lines=True)
    frame.to_csv(folder / "log.csv", index=False)

    def ours(name: str) -> float:
        result = streamkpi.report(folder / name, window="1h", segments=segments)
        return result.to_dict()["metrics"]["log_loss"]

    def json_and_river() -> float:
        with (folder / "log.jsonl").open() as lines:
            return _river_binary((row["y_true"], row["y_score"]) for row in map(json.loads, lines))

    def scored(rows: pd.DataFrame) -> float:
        sklearn.confusion_matrix(rows.y_true, rows.y_score >= 0.5)
        sklearn.roc_auc_score(rows.y_true, rows.y_score)
        return sklearn.log_loss(rows.y_true, rows.y_score)

    def pandas_and_scikit_learn() -> float:
        table = pd.read_csv(folder / "log.csv", engine="pyarrow")
        for grouping in (table.timestamp.dt.floor("h"), *segments):
            for _, rows in table.groupby(grouping):
                scored(rows)
        return scored(table)

    yield Race(
        "`report`, JSON Lines",
        "json.loads and River, with no windows or segments",
        lambda: ours("log.jsonl"),
        json_and_river,
        count,
    )
    yield Race(
        "`report`, CSV",
        "pandas and scikit-learn, grouped likewise",
        lambda: ours("log.csv"),
        pandas_and_scikit_learn,
        count,
    )
