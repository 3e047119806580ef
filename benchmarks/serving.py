"""The dashboard and a scrape while late labels land, beside pandas and scikit-learn on Parquet."""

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
START = pd.Timestamp("2026-01-01 13:00", tz="UTC")  # no range is a whole number of rollups
DAY = pd.Timedelta(days=1)
END, BASELINE, WAIT = START + DAYS * DAY, 7 * DAY, 14 * DAY
TARGET, GREEDY_CLIENTS = 20, 16
TOML = f"""
segments = ["country"]
labels.wait = "{WAIT.days}d"
alerts = [{{ name = "quality", drift = "loss", baseline = "{BASELINE.days}d" }}]
"""
# The shares of each waiting window's labels that come late: before the rounds, and in each of them.
EARLIER, ROUNDS = [0.04] * 3, [0.01] * 5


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
    """Only the row groups and the columns that are needed. The peer gets its labels joined."""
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


def peer_screen(path, days):
    headlines(read(path, START, START + BASELINE))
    return headlines(read(path, END - days * DAY, END))


def peer_dashboard(path):
    """Less than the page has: it draws no estimates, drift or thresholds."""
    headlines(read(path, START, START + BASELINE))
    rows = read(path, START, END, "timestamp", "country")
    for _, some in rows.groupby(rows.timestamp.dt.floor("h")):
        gauges(some)
    for _, some in rows.groupby("country"):
        headlines(some)
    sklearn.precision_recall_curve(rows.y_true, rows.y_score)
    return gauges(rows)


def peer_scrape(path):
    rows = read(path, END - DAY, END, "country")
    figures = {(name,): value for name, value in gauges(rows).items()}
    for country, some in rows.groupby("country"):
        figures |= {(name, "country", country): value for name, value in gauges(some).items()}
    return figures


def shown(page):
    """The headline's metrics, and those in the list of them all."""
    found = re.findall(r"<dt>(\w+)</dt><dd[^>]*>([-.\de]+)<", page)
    return {name: float(text) for name, text in found}


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(toml, routes, peer):
    """The seconds of a new server's first answers, and of the peer's, if there is one."""
    with served(toml) as url:
        get(f"{url}/healthz")
        seconds, page = timed(lambda: "".join(get(url + route).text for route in routes))
        ours = scraped(url) if routes == ["/metrics"] else shown(page)
    if not peer:
        return seconds, math.nan
    theirs, figures = timed(peer)
    if wrong := [name for name, value in figures.items() if not abs(ours[name] - value) < 2e-3]:
        raise SystemExit(f"{routes[0]}: the peer disagrees on {wrong[0]}")
    return seconds, theirs


def fill(toml, events):
    """Returns each event's place in the queue of late labels, which is below 0 if it has come."""
    late = sum(EARLIER) + sum(ROUNDS)
    places = np.random.default_rng(1).random(len(events)) - (1 - late)
    places[events.timestamp < END - WAIT] = -1
    with Monitor.from_toml(toml) as monitor:
        for _, day in events.groupby((events.timestamp - START) // DAY):
            labels = day.loc[places[day.index] < 0, ["id", "timestamp", "y_true"]]
            monitor.consume(day.drop(columns="y_true"), labels=labels)
        for share in EARLIER:
            land(monitor, events, places, share)
    return places


def land(monitor, events, places, share):
    """Some more labels, in every window that still waits."""
    labels = events.loc[(places >= 0) & (places < share), ["id", "y_true"]]
    monitor.consume(labels=labels.assign(timestamp=END - pd.Timedelta(seconds=1)))
    places -= share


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
    with tempfile.TemporaryDirectory() as folder:
        path, toml = Path(folder) / "events.parquet", Path(folder) / "model.toml"
        toml.write_text(TOML)
        events = made_up(EVENTS, START, END).assign(id=np.arange(EVENTS))
        places = fill(toml, events)
        answers = {
            "Scrape, 24 hours": (["/metrics"], partial(peer_scrape, path)),
            "First screen, 24 hours": (["/"], partial(peer_screen, path, 1)),
            "First screen, 30 days": (["/?since=30d"], partial(peer_screen, path, DAYS)),
            "Whole dashboard, 30 days": (
                ["/?since=30d", "/parts/details?since=30d"],
                partial(peer_dashboard, path),
            ),
        }
        rounds = {name: [] for name in answers}
        with Monitor.from_toml(toml) as monitor:
            for at, share in enumerate(ROUNDS):
                land(monitor, events, places, share)
                events[places < 0].drop(columns="id").to_parquet(path, row_group_size=2**17)
                for name, (routes, peer) in answers.items():
                    is_skipped = "30 days" in name and at != len(ROUNDS) // 2  # it takes a minute
                    rounds[name].append(race(toml, routes, None if is_skipped else peer))
    met = True
    print("| A new server's first answer | Ours, ms | Peer, ms | Ratio (range) | Target |")
    print("|---" * 5 + "|")
    for name, pairs in rounds.items():
        ours, theirs = np.array(pairs).T
        ratios = np.where(np.isnan(theirs), np.nanmedian(theirs), theirs) / ours
        met &= (is_met := bool(np.median(ratios) >= TARGET))
        print(
            f"| {name} | {1000 * np.median(ours):,.0f} | {1000 * np.nanmedian(theirs):,.0f} "
            f"| {spread(ratios)} | {TARGET}×{'' if is_met else ' MISSED'} |",
            flush=True,
        )
    ratios = [ingestion(0) / ingestion(GREEDY_CLIENTS) for _ in range(3)]
    print(f"Ingestion beside {GREEDY_CLIENTS} greedy clients, against none: {spread(ratios)}")
    return met
