"""Streams whose model goes wrong for a while, and servers that hear of it."""

import json
import subprocess
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler
from urllib.request import urlopen

import numpy as np
import pandas as pd

from streamkpi import report
from support.commands import wait_until
from support.records import START
from support.servers import LocalServer

QUALITY = {"name": "quality", "drift": "loss", "baseline": "60h"}
FLOOR = {"name": "floor", "metric": "accuracy", "below": 0.75}


def stream(hours, bad=(), *, per_hour=100, seed=0, where=None, first=0):
    """One event in ten is wrong, and in each (from, to) of `bad` hours, one in two."""
    random = np.random.default_rng(seed)
    rows = np.arange(first * per_hour, (first + hours) * per_hour)
    at = (rows + 0.5) / per_hour
    country = random.choice(["DE", "BR", "NA"], len(rows))
    is_bad = np.zeros(len(rows), bool)
    for start, end in bad:
        is_bad |= (at >= start) & (at < end) & (country == where if where else True)
    scores = random.random(len(rows)).round(3)
    is_wrong = random.random(len(rows)) < np.where(is_bad, 0.5, 0.1)
    return pd.DataFrame(
        {
            "id": rows,
            "timestamp": (START.timestamp() + at * 3600).round(3),
            "y_true": ((scores >= 0.5) ^ is_wrong).astype(int),
            "y_score": scores,
            "country": country,
        }
    )


def with_features(log, count, seed=0):
    """Adds f0, f1 and so on, each standard normal."""
    values = np.random.default_rng(seed).normal(size=(len(log), count))
    return log.join(pd.DataFrame(values, log.index, [f"f{at}" for at in range(count)]))


def hours(log):
    """Each row's."""
    return (log.timestamp - START.timestamp()) // 3600


def with_error_rates(rates, per_hour=300, seed=0):
    """An hour for each rate."""
    log = stream(len(rates), per_hour=per_hour, seed=seed)
    is_wrong = np.random.default_rng([seed, 1]).random(len(log)) < np.repeat(rates, per_hour)
    return log.assign(y_true=((log.y_score >= 0.5) ^ is_wrong).astype(int))


def judged(log, *rules, **keys):
    return report(log, **{"task": "binary", "window": "1h", "alerts": list(rules)} | keys)


def alerts_of(result):
    return result.to_dict()["alerts"]


def hour_of(time):
    return time and (datetime.fromisoformat(time) - START).total_seconds() / 3600


def spans(result):
    """Each alert's name, segment values and hours."""
    return [
        (
            each["name"],
            *each["segment"].values(),
            hour_of(each["opened"]),
            hour_of(each["resolved"]),
        )
        for each in result.to_dict()["alerts"]
    ]


def states(result):
    rules = result.to_dict()["rules"]
    return {" ".join([each["name"], *each["segment"].values()]): each["state"] for each in rules}


class Receiver(LocalServer):
    """`answer` gives the status for a body. `taken` has those that got a 200, and `tries` all."""

    def __init__(self):
        super().__init__(_Handler)
        self.url += "/hook/SECRET"
        self.answer, self.tries, self.taken = lambda body: 200, [], []

    def heard(self):
        return [(body["name"], body["status"]) for body in self.taken]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.tries.append((self.headers, body))
        if (status := self.server.answer(body)) == 200:
            self.server.taken.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def alertmanager(folder, port, receiver):
    """A real one, with clustering off, that passes everything on to the receiver."""
    route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    hook = {"name": "hook", "webhook_configs": [{"url": receiver.url}]}
    (folder / "am.yml").write_text(json.dumps({"route": route, "receivers": [hook]}))
    flags = [f"--config.file={folder}/am.yml", f"--storage.path={folder}/am"]
    flags += [f"--web.listen-address=127.0.0.1:{port}", "--cluster.listen-address="]

    def active():
        try:
            with urlopen(f"http://127.0.0.1:{port}/api/v2/alerts", timeout=5) as answer:
                return json.load(answer)
        except OSError:
            return None

    with subprocess.Popen(["prometheus-alertmanager", *flags], stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: active() is not None)
            yield active
        finally:
            server.kill()
