"""trec_eval as the reference for the task ranking, and a made-up recommender."""

from datetime import timedelta

import numpy as np
import pytrec_eval

from support.records import START


def trec_names(k):
    """`recip_rank` has no cut of its own, so the lists are cut for it."""
    return {
        "ndcg": f"ndcg_cut_{k}",
        "precision": f"P_{k}",
        "recall": f"recall_{k}",
        "map": f"map_cut_{k}",
        "mrr": "recip_rank",
        "hit_rate": f"success_{k}",
    }


def trec_eval(truths, rankings, k=10, weights=None):
    qrels, run = {}, {}
    for query, (truth, ranking) in enumerate(zip(truths, rankings, strict=True)):
        grades = truth if isinstance(truth, dict) else dict.fromkeys(truth, 1)
        # It passes over a query that has no judgement or no result.
        qrels[str(query)] = {"never returned": 0} | {str(x): int(y) for x, y in grades.items()}
        run[str(query)] = {str(x): -float(at) for at, x in enumerate(ranking[:k] or ["unjudged"])}
    names = trec_names(k)
    found = pytrec_eval.RelevanceEvaluator(qrels, set(names.values())).evaluate(run)
    return {"count": len(run)} | {
        ours: float(np.average([found[query][theirs] for query in run], weights=weights))
        for ours, theirs in names.items()
    }


def scored(records, k=10):
    return trec_eval([x["y_true"] for x in records], [x["y_pred"] for x in records], k)


def recommendations(count, *, seed=0, items=50, seconds_apart=60, skill=lambda record: 0.5):
    """Lists of five, whose higher ranks are clicked more. `skill` is the chance for the first."""
    chance = np.random.default_rng(seed)
    for row in range(count):
        *shown, unshown = (f"sku-{x}" for x in chance.choice(items, 6, replace=False))
        record = {
            "id": f"r{row}",
            "timestamp": (START + timedelta(seconds=row * seconds_apart)).isoformat(),
            "country": ("DE", "BR", "JP")[chance.integers(3)],
            "y_pred": shown,
        }
        are_clicked = chance.random(6) < skill(record | {"row": row}) / np.arange(1, 7)
        clicked = [x for x, yes in zip([*shown, unshown], are_clicked, strict=True) if yes]
        yield record | {"y_true": {item: int(chance.integers(1, 4)) for item in clicked}}
