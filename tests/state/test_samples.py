"""Each window's sample: what it depends on, what it stands for, and when it goes."""

import logging
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from streamkpi import Monitor, report
from streamkpi.query.period import Period, for_breakdowns
from streamkpi.state.samples.component import EventSample, weighted
from streamkpi.state.windows import ALL_TIME
from streamkpi.store.parts import Part
from streamkpi.store.store import Store
from support.alerts import QUALITY, hours, stream
from support.serving import TASKS, events
from support.stores import sql


def sample_of(monitor):
    with closing(Store(monitor.config, writing=False)) as store, store.transaction():
        return Period.read(store, ALL_TIME, for_breakdowns(store)).sample()


def kept(state, batches, **keys):
    """The monitor is opened anew for each batch."""
    for batch in batches:
        with Monitor(state=state, segments=["country"], **keys) as monitor:
            monitor.consume(batch)
    sample = sample_of(monitor)
    return sample.table["key"].tolist(), sample.weights().tolist()


@pytest.mark.parametrize("has_ids", [True, False])
@pytest.mark.parametrize("task", TASKS)
def test_order_batches_and_restarts_change_nothing(tmp_path, task, has_ids):
    log = [
        each | ({"id": at} if has_ids and at % 9 else {}) | ({"f1": at % 7} if at > 700 else {})
        for at, each in enumerate(events(task, hours=3, per_hour=400))
    ]
    keys = {"task": task, "examples": 50, "features": ["f*"]}
    whole = kept(tmp_path / "a.db", [log], **keys)
    assert 3 * 25 < len(whole[0]) <= 3 * 50
    assert kept(tmp_path / "b.db", [log[900:][::-1], log[:30], log[30:900]], **keys) == whole


def test_late_and_corrected_labels_give_the_same_sample(tmp_path):
    log = stream(3, per_hour=1000)
    whole = kept(tmp_path / "a.db", [log])
    with Monitor(state=tmp_path / "b.db", segments=["country"], labels={"wait": "1d"}) as monitor:
        labels = log[["id", "y_true"]]
        monitor.consume(log.drop(columns="y_true"), labels=labels.assign(y_true=1))
        monitor.consume(labels=labels[::-1])
    sample = sample_of(monitor)
    assert (sample.table["key"].tolist(), sample.weights().tolist()) == whole


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_it_favours_errors_and_is_weighted_back(tmp_path, task):
    log, random = stream(40, per_hour=5000), np.random.default_rng(1)
    log["weight"] = random.choice([0, 1, 5], len(log))
    losses = (log.y_true != (log.y_score >= 0.5)) * 1.0
    if task == "regression":
        losses = random.lognormal(0, 1.5, len(log))
        log = log.drop(columns="y_score").assign(y_true=0.0, y_pred=losses)
    kept(tmp_path / "m.db", [log], task=task, fields={"weight": "weight"})
    with Monitor(
        state=tmp_path / "m.db", task=task, segments=["country"], fields={"weight": "weight"}
    ) as monitor:
        sample = sample_of(monitor)
    own, weights = sample.losses(sample.schema.task.loss()), sample.weights()
    assert 40 * 150 < len(own) <= 40 * 200
    assert own.mean() > 3 * losses.mean()
    assert weights.sum() == pytest.approx(log.weight.sum(), rel=0.05)
    assert weights @ own == pytest.approx(log.weight @ losses, rel=0.05)


def test_equal_events_are_counted_and_a_small_window_is_whole(tmp_path):
    log = stream(1, per_hour=3000).drop(columns="id")
    coarse = log.assign(timestamp=log.timestamp[0], y_score=log.y_score.round())
    keys, weights = kept(tmp_path / "a.db", [coarse[:1000], coarse[1000:]])
    assert sorted(weights) == sorted(coarse.value_counts())
    assert len(keys) == 12
    assert kept(tmp_path / "b.db", [log[:200]])[1] == [1] * 200


def test_a_long_range_reads_only_some_of_its_windows(tmp_path):
    keys, weights = kept(tmp_path / "m.db", [stream(300, per_hour=200)])
    assert len(keys) == pytest.approx(20_000, rel=0.02)
    assert sum(weights) == pytest.approx(60_000, rel=0.02)


@pytest.mark.parametrize("labels", [None, {"wait": "2h"}])
def test_ids_expire_with_their_window_though_a_baseline_stays(tmp_path, labels):
    log = stream(100)
    keys = {"segments": ["country"], "retention": "70h", "alerts": [QUALITY], "labels": labels}
    with Monitor(state=tmp_path / "m.db", **keys) as monitor:
        if labels:
            monitor.consume(log.drop(columns="y_true"), labels=log[["id", "timestamp", "y_true"]])
        else:
            monitor.consume(log)
        monitor.query()

    def tables(name):
        query = f"SELECT start, segment, value, component, version, crc, data FROM {name}"
        for part in map(Part._make, sql(tmp_path / "m.db", query + " WHERE component = 'sample'")):
            (sample := EventSample(None, "")).load(part.data, part.version)
            yield weighted([sample])

    (pinned,) = tables("baseline_parts")
    assert len(pinned["key"]) == 6000
    assert not pinned.keys() & {"id", "time"}
    ids = {int(x) for table in tables("pane_parts") if "id" in table for x in table["id"].texts()}
    assert hours(log[log.id.isin(ids)]).min() >= 29


def test_a_reference_has_a_sample_too():
    log = stream(24, per_hour=1000).assign(app=lambda x: x.index % 4)
    is_broken = (log.country == "BR") & (log.app == 2)
    live = log.assign(y_true=log.y_true.mask(is_broken, 1 - (log.y_score >= 0.5)))
    result = report(live, reference=log, segments=["country", "app"], window="1h")
    assert result.explain().to_dict()["causes"][0]["segment"] == {"country": "BR", "app": "2"}


@pytest.mark.parametrize("odd", [{"a": 1}, [1, 2], None, 1e300, "", b"\xff"])
def test_an_unusable_id_costs_no_record(odd, caplog):
    log = stream(2).astype({"id": object})
    log["id"] = pd.Series([odd if at % 2 else at for at in log.index], dtype=object)
    with caplog.at_level(logging.WARNING):
        result = report(log.to_dict("records"), task="binary", segments=["country"], window="1h")
    assert (result.to_dict()["metrics"]["count"], caplog.text) == (200, "")


@pytest.mark.parametrize("name", ["twice.csv", "bytes.csv", "bytes.jsonl"])
def test_nor_does_one_in_a_file(tmp_path, name):
    log = stream(2).assign(id=lambda x: "e" + x.id.astype(str) + "e")
    log = pd.concat([log, log.id + "x"], axis=1) if name == "twice.csv" else log
    text = log.to_json(orient="records", lines=True) if "json" in name else log.to_csv(index=False)
    (tmp_path / name).write_bytes(
        text.encode().replace(b"e77e", b"caf\xe9" if "bytes" in name else b"7")
    )
    result = report(tmp_path / name, segments=["country"], window="1h", encoding="utf-8")
    assert result.to_dict()["metrics"]["count"] == 200


def test_the_key_of_the_join_stands_in_for_an_id():
    log = stream(2).rename(columns={"id": "user"})
    labels = {"source": log[["user", "y_true"]], "on": ["user"]}
    result = report(log.drop(columns="y_true"), labels=labels, segments=["country"], window="1h")
    users = [int(each["id"]) for each in result.explain("1h").to_dict()["examples"]]
    assert users == log[log.y_true != (log.y_score >= 0.5)].user.tolist()[::-1][:5]
