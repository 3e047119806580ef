"""Made-up situations with a known answer, for the analyses' tests and their benchmark."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from streamkpi import Comparison, Monitor
from support.records import START

COLUMNS = [f"c{at}" for at in range(5)]


def log_of(is_wrong, hours, random, **fields):
    scores = random.random(len(is_wrong)).round(3)
    return pd.DataFrame(
        {
            "timestamp": START.timestamp() + 3600 * np.asarray(hours),
            "y_true": ((scores >= 0.5) ^ is_wrong).astype(int),
            "y_score": scores,
            **fields,
        }
    )


def sliced(seed, *, events=2000, triples=True, always_worse=None, everywhere=1):
    """Two hours of five columns with ten values each. In the second, c2 = v3 may triple."""
    random = np.random.default_rng(seed)
    hours = np.repeat([0, 1], events)
    values = {name: random.integers(10, size=2 * events) for name in COLUMNS}
    rates = np.full(2 * events, 0.1)
    if always_worse:
        rates[values[always_worse] == 7] = 0.4
    rates[(hours == 1) & (values["c2"] == 3) & triples & (rates == 0.1)] = 0.3
    rates[hours == 1] *= everywhere
    fields = {name: np.char.add("v", each.astype(str)) for name, each in values.items()}
    return log_of(random.random(2 * events) < rates, hours, random, **fields)


def explained(log, since="1h", **keys):
    with Monitor(**keys) as monitor:
        monitor.consume(log)
        return monitor.explain(since).to_dict()


def first_cause(seed, **situation):
    causes = explained(sliced(seed, **situation), segments=COLUMNS)["causes"]
    return (causes[0]["field"], causes[0]["value"]) if causes else None


def paired(seed, broken, *, events=20_000, rate=0.8):
    """48 hours of four columns with eight values each. In the last 24, one slice may break."""
    random, rows = np.random.default_rng(seed), np.arange(2 * events)
    fields = {
        name: np.char.add("v", random.integers(8, size=len(rows)).astype(str))
        for name in COLUMNS[:4]
    }
    is_broken = np.logical_and.reduce(
        [rows >= events, *(fields[x] == y for x, y in broken.items())]
    )
    is_wrong = random.random(len(rows)) < np.where(is_broken & bool(broken), rate, 0.1)
    return log_of(
        is_wrong, rows * 24 / events, random, id=np.char.add("e", rows.astype(str)), **fields
    )


def pair_outcome(seed, broken):
    """The first cause's segment, and whether it has examples, which are all in it."""
    log = paired(seed, broken)
    if not (causes := explained(log, "24h", segments=COLUMNS[:4])["causes"]):
        return None, False
    segment, rows = causes[0]["segment"], log[log.id.isin([x["id"] for x in causes[0]["examples"]])]
    return segment, len(rows) > 0 and all((rows[x] == y).all() for x, y in segment.items())


def two_models(seed, events=100_000, *, rates=(0.1, 0.1), correlation=0.0):
    """The labels, and two models' predictions. `correlation` is that of the paired loss."""
    random = np.random.default_rng(seed)
    truths = random.random(events) < 0.5
    # With this chance, an event repeats both models' outcomes on the event before.
    is_fresh = random.random(events) >= correlation
    sources = np.maximum.accumulate(np.where(is_fresh, np.arange(events), 0))
    return truths, *(truths ^ (random.random(events) < rate)[sources] for rate in rates)


def first_verdict(truths, baseline, candidate, *, by_window, step=100):
    """Tests after every `step` events. Returns the first winner, and how many events it took."""
    comparison = Comparison()
    for at in range(0, len(truths), step):
        rows = slice(at, at + step)
        window = at if by_window else None
        comparison.update_many(truths[rows], baseline[rows], candidate[rows], window=window)
        if (verdict := comparison.verdict()) != "undecided":
            return verdict, at + step
    return None, len(truths)


SCORES = {
    "calibrated": lambda chances: chances,
    "overconfident": lambda chances: expit(2.5 * logit(chances) + 1),
    "logits": lambda chances: logit(chances) + 0.5,
    "two decimals": lambda chances: (chances**2).round(2),
}
# The mean and the spread of the input, in the baseline and then in each later window.
MIXES = [(0, 1), (0, 1), (0.8, 1), (-0.8, 1), (0, 0.5), (0, 1.5), (0.5, 0.7)]


def shifting(seed, scores, *, events=20_000, baseline=100_000):
    """Covariate shift: an hour for each input distribution, with P(label | input) fixed."""
    random = np.random.default_rng(seed)
    sizes = [baseline] + [events] * (len(MIXES) - 1)
    inputs = np.concatenate([random.normal(*mix, n) for mix, n in zip(MIXES, sizes, strict=True)])
    chances = expit(2 * inputs - 0.5)
    return pd.DataFrame(
        {
            "timestamp": START.timestamp() + 3600 * np.repeat(np.arange(len(MIXES)), sizes),
            "y_true": (random.random(len(inputs)) < chances).astype(float),
            "y_score": SCORES[scores](chances),
            "chance": chances,
        }
    )


def without_later_labels(log):
    return log.assign(y_true=log.y_true.where(log.timestamp == log.timestamp.min()))
