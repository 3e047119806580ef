"""Ranking metrics, beside pytrec_eval on the same lists."""

from collections.abc import Iterator

import numpy as np
import pytrec_eval
import speed
from races import Race

from streamkpi import RankingMetrics

K = 10
CATALOGUE = 5_000_000
MEASURES = {f"{name}_{K}" for name in ("ndcg_cut", "P", "recall", "map_cut", "success")}

Truths = list[dict[str, int]]
Rankings = list[list[str]]


def report() -> bool:
    shapes = {
        "10 items and a few clicks": _lists(100_000, ranked=10, judged=2, best=1),
        "100 results and 50 grades": _lists(10_000, ranked=100, judged=50, best=3),
    }
    return speed.run(race for shape, lists in shapes.items() for race in _races(shape, *lists))


def _lists(events: int, ranked: int, judged: int, best: int) -> tuple[Truths, Rankings]:
    """Some judged items were never returned. Each id is a text of its own, as if it were parsed."""
    generator, truths, rankings = np.random.default_rng(0), [], []
    for _ in range(events):
        items = generator.choice(CATALOGUE, ranked + judged, replace=False)
        chosen = generator.choice(items, 1 + generator.binomial(judged, 0.9), replace=False)
        grades = generator.integers(best == 1, best + 1, len(chosen)).tolist()
        truths.append({f"item-{x}": y for x, y in zip(chosen.tolist(), grades, strict=True)})
        rankings.append([f"item-{x}" for x in items[:ranked].tolist()])
    return truths, rankings


def _races(shape: str, truths: Truths, rankings: Rankings) -> Iterator[Race]:
    # The peer's own forms are made beforehand, and it is spared the ranks past the cut.
    qrels = {str(query): truth for query, truth in enumerate(truths)}
    run = {
        str(query): {item: -float(rank) for rank, item in enumerate(ranking[:K])}
        for query, ranking in enumerate(rankings)
    }

    def peer() -> float:
        found = pytrec_eval.RelevanceEvaluator(qrels, {*MEASURES, "recip_rank"}).evaluate(run)
        return sum(each[f"ndcg_cut_{K}"] for each in found.values()) / len(found)

    def update() -> float:
        metrics = RankingMetrics(K)
        for truth, ranking in zip(truths, rankings, strict=True):
            metrics.update(truth, ranking)
        return metrics.result()["ndcg"]

    def update_many() -> float:
        metrics = RankingMetrics(K)
        metrics.update_many(truths, rankings)
        return metrics.result()["ndcg"]

    for ours in (update, update_many):
        work = f"Ranking, `{ours.__name__}`, {shape}"
        yield Race(work, "pytrec_eval", ours, peer, len(truths), 5)
