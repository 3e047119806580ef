"""Stores of each task, and real servers on them."""

import json
import re
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
from msgspec.structs import replace
from prometheus_client.parser import text_string_to_metric_families

from streamkpi import Monitor
from streamkpi.config.loading import monitor_config, read_toml
from streamkpi.state.progress import HEALTH
from streamkpi.store.store import Store
from streamkpi.times import HOUR, now
from support.commands import COMMAND, wait_until
from support.records import START, as_jsonl

HOSTILE = "</script><img src=x onerror=alert(1)>"
AWKWARD = 'a "b" \\ &c=d\n<b>e</b> é'
COUNTRIES = ["DE", "BR", HOSTILE, AWKWARD]
CLASSES = ["cat", "dog", HOSTILE]
TASKS = ["binary", "multiclass", "multilabel", "regression"]


def events(task, hours=48, per_hour=40):
    """The model is worse in BR, and worst in the country with the hostile name."""
    random = np.random.default_rng(0)
    for row in range(hours * per_hour):
        country = COUNTRIES[row % len(COUNTRIES)]
        noise = {"BR": 1.5, HOSTILE: 4}.get(country, 0.5)
        signal = random.normal(size=len(CLASSES))
        seen = signal + noise * random.normal(size=len(CLASSES))
        if task == "binary":
            own = {"y_true": int(signal[0] > 0), "y_score": round(1 / (1 + np.exp(-seen[0])), 3)}
        elif task == "multiclass":
            scores = (np.exp(seen) / np.exp(seen).sum()).round(3).tolist()
            own = {
                "y_true": CLASSES[signal.argmax()],
                "y_score": dict(zip(CLASSES, scores, strict=True)),
            }
        elif task == "multilabel":
            own = {
                field: [name for name, at in zip(CLASSES, values, strict=True) if at > 0]
                for field, values in (("y_true", signal), ("y_pred", seen))
            }
        else:
            own = {"y_true": 50 + 10 * signal[0], "y_pred": 48 + 10 * seen[0]}
        yield {"timestamp": START.timestamp() + row * 3600 / per_hour, "country": country} | own


def filled(folder, task, records=None, more=""):
    """The configuration of a monitor that has read the records."""
    (folder / "events.jsonl").write_text(as_jsonl(records or events(task)))
    toml = folder / "model.toml"
    toml.write_text(
        f'task = "{task}"\nsegments = ["country"]\npredictions.source = "events.jsonl"\n{more}'
    )
    with Monitor.from_toml(toml) as monitor:
        monitor.run(until_end=True)
    return toml


def member(folder, stem, name=None, task="binary", records=None, more="serve.port = 0\n"):
    """The configuration of one model of a fleet's folder, which has read the records."""
    (folder / f"{stem}.jsonl").write_text(as_jsonl(events(task) if records is None else records))
    toml = folder / f"{stem}.toml"
    toml.write_text(
        f'name = {json.dumps(name or stem, ensure_ascii=False)}\ntask = "{task}"\n'
        f'segments = ["country"]\npredictions.source = "{stem}.jsonl"\n{more}'
    )
    with unserved(toml) as monitor:
        monitor.run(until_end=True)
    return toml


def unserved(toml):
    """Its monitor, without the time that a server takes to start."""
    return Monitor(**read_toml(toml) | {"serve": None})


def set_health(toml, **values):
    """Saves what a monitor would. By default, that it runs, and goes on doing so for an hour."""
    with closing(Store(monitor_config(toml), writing=True)) as store, store.transaction():
        values = {"is_open": True, "saved_at": now() + HOUR, "last_prediction_at": now()} | values
        store.state.write(HEALTH.map, {HEALTH.key: replace(store.state.get(HEALTH), **values)})


@contextmanager
def served(toml, *flags, **options):
    """`streamkpi serve`, on a free port unless the flags name one."""
    log = toml.with_suffix(".served")
    command = [*COMMAND, "serve", toml, *(flags or ["--port", "0"])]
    with log.open("wb") as file, subprocess.Popen(command, stderr=file, **options) as process:
        try:
            yield address_in(log)
        finally:
            process.terminate()
    assert "Traceback" not in log.read_text()
    assert process.returncode == 0


def address_in(log):
    return wait_until(lambda: re.search(r"at (http://\S+)\n", log.read_text()))[1]


def get(url, method="GET", **headers):
    """The response, whose `text` is read."""
    address = urlsplit(url)
    connection = HTTPConnection(address.netloc, timeout=60)
    try:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, url.removeprefix(f"http://{address.netloc}"), headers=named)
        response = connection.getresponse()
        response.text = response.read().decode(errors="replace")
        return response
    finally:
        connection.close()


def by_model(text, name):
    """A gauge's value for each whole model in a scrape."""
    return {
        sample.labels["model"]: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"streamkpi_{name}" and len(sample.labels) == 1
    }


def get_json(url):
    return json.loads(get(url).text)


def scraped(url):
    """By name without the prefix, and then the values of all labels but `model`, by their names."""
    response = get(f"{url}/metrics")
    assert response.status == 200, response.text
    return {
        (
            sample.name.removeprefix("streamkpi_"),
            *(value for name, value in sorted(sample.labels.items()) if name != "model"),
        ): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }
