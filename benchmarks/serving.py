"""The dashboard's first screen and a scrape, beside pandas and scikit-learn on Parquet."""

import math
import multiprocessing
import re
import statistics
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

from streamkpi import Monitor
from support.serving import get, scraped, served

EVENTS, DAYS, VALUES = 10_000_000, 30, 50
START = pd.Timestamp("2026-01-01", tz="UTC")
END = START + pd.Timedelta(days=DAYS)
BASELINE = pd.Timedelta(days=7)
ROUNDS, TARGET, GREEDY_CLIENTS = 5, 20, 16
TOML = f"""
segments = ["country"]
alerts = [{{ name = "quality", drift = "loss", baseline = "{BASELINE.days}d" }}]
"""


def made_up(count, start, end, seed=0):
    random = np.random.default_rng(seed)
    scores = 1 / (1 + np.exp(-random.normal(0, 2, count)))
    names = [f"c{at}" for at in range(VALUES)]
    return pd.DataFrame(
        {
            "timestamp": pd.date_range(start, end, count + 1, unit="us")[:-1],
            "y_true": (random.random(count) < scores).astype(np.int8),
            "y_score": scores,
            "country": pd.Categorical.from_codes(random.integers(VALUES, size=count), names),
        }
    )


def read(path, since, until, *more):
    """Only the row groups and the columns that are needed."""
    wanted = [("timestamp", ">=", since), ("timestamp", "<", until)]
    return pd.read_parquet(path, columns=["y_true", "y_score", *more], filters=wanted)


def headlines(rows, more=lambda *cells: {}):
    """One confusion matrix serves all the metrics that follow from it."""
    truth, scores = rows.y_true.to_numpy(), rows.y_score.to_numpy()
    tn, fp, fn, tp = sklearn.confusion_matrix(truth, scores >= 0.5).ravel().tolist()
    return more(tn, fp, fn, tp) | {
        "accuracy": (tn + tp) / len(rows),
        "precision": tp / (tp + fp),
        "recall": tp / (tp + fn),
        "f1": 2 * tp / (2 * tp + fp + fn),
        "roc_auc": sklearn.roc_auc_score(truth, scores),
        "log_loss": sklearn.log_loss(truth, scores),
    }


def other_rates(tn, fp, fn, tp):
    return {
        "balanced_accuracy": (tp / (tp + fn) + tn / (tn + fp)) / 2,
        "tnr": tn / (tn + fp),
        "fpr": fp / (tn + fp),
        "fnr": fn / (tp + fn),
        "jaccard": tp / (tp + fp + fn),
        "mcc": (tp * tn - fp * fn) / math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)),
        "kappa": 2 * (tp * tn - fp * fn) / ((tp + fp) * (fp + tn) + (tp + fn) * (fn + tn)),
    }


def gauges(rows):
    truth, scores = rows.y_true.to_numpy(), rows.y_score.to_numpy()
    false, true, _ = sklearn.roc_curve(truth, scores)
    rates, means = calibration_curve(truth, scores, n_bins=10)
    return headlines(rows, other_rates) | {
        "ks": np.abs(true - false).max(),
        "average_precision": sklearn.average_precision_score(truth, scores),
        "brier": sklearn.brier_score_loss(truth, scores),
        "ece": np.average(np.abs(rates - means), weights=np.histogram(scores, 10, (0, 1))[0]),
    }


def peer_screen(path, days, baseline=(START, START + BASELINE)):
    headlines(read(path, *baseline))
    return headlines(read(path, END - pd.Timedelta(days=days), END))


def peer_scrape(path):
    rows = read(path, END - pd.Timedelta(days=1), END, "country")
    figures = {(name,): value for name, value in gauges(rows).items()}
    for country, some in rows.groupby("country"):
        figures |= {(name, "country", country): value for name, value in gauges(some).items()}
    return figures


def tiles(page):
    found = re.findall(r'<dt>(\w+)</dt><dd class="big">([^<]+)', page)
    return {name: float(text) for name, text in found}


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(toml, route, peer):
    """A new server's first answer, its next, and the peer's.

    It keeps no answer, so the next costs what it would if the latest windows had changed.
    """
    with served(toml) as url:
        get(f"{url}/healthz")
        (first, _), (again, page) = (timed(partial(get, url + route)) for _ in range(2))
        ours = scraped(url) if route == "/metrics" else tiles(page.text)
    theirs, figures = timed(peer)
    if wrong := [name for name, value in figures.items() if not abs(ours[name] - value) < 2e-3]:
        raise SystemExit(f"{route}: the peer disagrees on {wrong[0]}")
    return first, again, theirs


def ask_greedily(url, count, started):
    def ask(route):
        while True:
            get(url + route)

    routes = ["/api/query", "/parts/details?since=all", "/?since=all", "/metrics"]
    for at in range(count):
        threading.Thread(target=ask, args=[routes[at % len(routes)]]).start()
    started.set()
    threading.Event().wait()


@contextmanager
def greedy_clients(url, count):
    """In another process, as any client is."""
    context = multiprocessing.get_context("spawn")
    clients = context.Process(target=ask_greedily, args=[url, count, started := context.Event()])
    clients.start()
    try:
        started.wait()
        yield
    finally:
        clients.kill()
        clients.join()


def ingestion(clients):
    """Seconds to take three million events."""
    first, more = (
        made_up(3_000_000, START + BASELINE * at, START + BASELINE * (at + 1)) for at in (0, 1)
    )
    with Monitor(segments=["country"], serve={"port": 0}) as monitor:
        monitor.consume(first)
        with greedy_clients(monitor.url, clients):
            return timed(partial(monitor.consume, more))[0]


def spread(ratios):
    return f"{statistics.median(ratios):.3g}× ({min(ratios):.3g}–{max(ratios):.3g})"


def report():
    met = True
    with tempfile.TemporaryDirectory() as folder:
        path, toml = Path(folder) / "events.parquet", Path(folder) / "model.toml"
        made_up(EVENTS, START, END).to_parquet(path, row_group_size=2**17)
        toml.write_text(TOML)
        with Monitor.from_toml(toml) as monitor:
            monitor.consume(path)
        print("| Answer | First, ms | Again, ms | Peer, ms | First | Again | Target, again |")
        print("|---|---|---|---|---|---|---|")
        (ruleless := toml.with_name("ruleless.toml")).write_text('state = "model.db"')
        before = END - pd.Timedelta(days=15), END - pd.Timedelta(days=1)
        for name, its_toml, route, peer in (
            ("First screen, 24 hours", toml, "/", partial(peer_screen, path, 1)),
            ("The same with no rule", ruleless, "/", partial(peer_screen, path, 1, before)),
            ("First screen, 30 days", toml, "/?since=30d", partial(peer_screen, path, DAYS)),
            ("Scrape, 24 hours", toml, "/metrics", partial(peer_scrape, path)),
        ):
            rounds = np.array([race(its_toml, route, peer) for _ in range(ROUNDS)])
            firsts, agains = (rounds[:, 2] / rounds[:, at] for at in (0, 1))
            met &= (is_met := np.median(agains) >= TARGET)
            times = " | ".join(f"{1000 * each:,.0f}" for each in np.median(rounds, axis=0))
            target = f"{TARGET}×{'' if is_met else ' MISSED'}"
            print(
                f"| {name} | {times} | {spread(firsts)} | {spread(agains)} | {target} |", flush=True
            )
        with served(toml) as url:
            for since in ("24h", "30d"):
                seconds, _ = timed(partial(get, f"{url}/parts/details?since={since}"))
                print(f"The rest of the page for {since}: {seconds:.1f} s")
    ratios = [ingestion(0) / ingestion(GREEDY_CLIENTS) for _ in range(3)]
    print(f"Ingestion beside {GREEDY_CLIENTS} greedy clients, against none: {spread(ratios)}")
    return met
