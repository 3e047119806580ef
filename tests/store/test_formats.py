"""What a released streamkpi stored opens, and carries on."""

import json
import pickle
import pickletools
import re
import shutil
import subprocess
import sys

import pytest

import frozen
import streamkpi
from frozen import EVENTS, HALF, HOME
from frozen.objects import OBJECTS
from streamkpi import DriftDetector, Monitor, Recent, StoreError, from_bytes, report
from streamkpi.metrics import envelope
from streamkpi.store import schema
from support.compare import assert_close, shaped_like, without
from support.stores import sql, stored

OF_BYTES = OF_STORES = [1]  # the formats that are frozen


@pytest.mark.parametrize("version", OF_BYTES)
@pytest.mark.parametrize("name", frozen.ACCUMULATORS)
def test_an_accumulator_carries_on(name, version):
    state = from_bytes((HOME / f"bytes_{version}" / f"{name}.bin").read_bytes())
    assert_close(state.result(), frozen.fed(name, EVENTS[:HALF]).result())
    assert_close(frozen.fed(name, EVENTS[HALF:], state).result(), frozen.fed(name, EVENTS).result())


@pytest.mark.parametrize("version", OF_BYTES)
@pytest.mark.parametrize("kind", frozen.DETECTORS)
def test_a_detector_carries_on(kind, version):
    detector = DriftDetector()
    detector.__setstate__((HOME / f"bytes_{version}" / f"detector_{kind}.bin").read_bytes())
    assert (
        frozen.alarms(detector, EVENTS[HALF:]) == frozen.alarms(DriftDetector(kind), EVENTS) != []
    )


@pytest.mark.parametrize("version", OF_STORES)
def test_a_store_with_waiting_predictions_and_a_firing_alert_carries_on(version, tmp_path):
    for folder in (old := tmp_path / "old", new := tmp_path / "new"):
        folder.mkdir()
    shutil.copy(HOME / f"store_{version}" / "store.sqlite", old)
    figures = json.loads((HOME / f"store_{version}" / "figures.json").read_text())
    assert figures["events"]["pending"]
    assert [alert for alert in figures["alerts"] if not alert["resolved"]]
    assert_close(shaped_like(stored(**frozen.keys_for(old)), figures), figures)

    frozen.run(new, HALF)
    result = frozen.run(old, 2 * HALF)
    expected = frozen.run(new, 2 * HALF)
    # Format 1 kept no sums of the predictions, and a figure for only some would mislead.
    assert result["traffic"] == expected["traffic"] | {
        "positive_rate": None,
        "mean_prediction": None,
    }
    assert_close(result["windows"][-1], expected["windows"][-1])
    # Nor did it keep a baseline's panes, which its intervals need.
    del expected["baseline"]["intervals"]
    assert_close(*(without(each, "traffic", "summary") for each in (result, expected)))
    assert all(alert["resolved"] for alert in result["alerts"] if alert["name"] == "floor")


def released(name):
    return pickle.loads((HOME / "pickles_1" / f"{name}.pickle").read_bytes())


def parsed(page):
    """Its text, and its unrounded figures as numbers: their last bits depend on the processor."""
    pieces = re.split(r"(\d\.\d{12,})", page)
    return pieces[::2], list(map(float, pieces[1::2]))


def test_there_is_a_pickle_of_every_public_class():
    classes = {type(released(name)).__name__ for name in OBJECTS}
    older = set(streamkpi.__all__) - {"QuantileMetrics", "RankingMetrics"}  # in no release yet
    assert older - classes == {"Monitor", "MonitorReader", "from_bytes", "report"}
    assert classes >= {"FileSource", "KafkaSource", "RiverSource"}


@pytest.mark.parametrize("name", OBJECTS)
def test_a_released_pickle_does_what_a_new_object_does(name, tmp_path, monkeypatch):
    def use(value):
        if isinstance(value, Exception):
            return type(value).__name__, str(value)
        if name == "detector":
            return frozen.alarms(value, EVENTS[HALF:])
        if name == "report":
            frame = value.to_frame(["window", "class"]).astype({"window": str})
            return (
                without(value.to_dict(), "traffic", "as_of"),
                frame.to_dict("list"),
                str(value),
                parsed(value.to_html()),
            )
        if name == "explanation":
            return without(value.to_dict(), "examples")
        if name == "kafka_source":
            return [str(getattr(value, attribute)) for attribute in vars(OBJECTS[name]())]
        if name.endswith("source"):
            return report(value).to_dict()
        return value.get() if name == "river_metric" else value.result()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("y_true,y_score\n1,0.7\n0,0.6\n")
    fresh = OBJECTS[name]()
    if name == "report":  # the released one has no intervals, nor the panes of trends
        fresh._history = None
        fresh.summary = without(fresh.summary, "intervals")
    expected = use(fresh)
    assert_close(use(released(name)), expected)
    assert_close(use(pickle.loads(pickle.dumps(released(name)))), expected)


@pytest.mark.parametrize("name", ["report", "kafka_source"])
def test_a_pickle_loads_before_streamkpi_is_imported(name):
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    data = (HOME / "pickles_1" / f"{name}.pickle").read_bytes()
    loaded = subprocess.check_output([sys.executable, "-c", script], input=data).decode()
    assert loaded.strip() == type(OBJECTS[name]()).__name__


def test_the_modules_that_users_pickles_name_stay_where_they_are():
    states = [make() for make, _ in frozen.ACCUMULATORS.values()]
    data = pickle.dumps([*states, DriftDetector(), Recent(states[0], 5)])
    named = {x for _, x, _ in pickletools.genops(data) if str(x).startswith("streamkpi")}
    assert {name.removeprefix("streamkpi.") for name in named} == {
        *(f"metrics.{x}" for x in ("binary", "multiclass", "multilabel", "regression", "recent")),
        *("analysis.splits", "analysis.comparison", "alerts.detector"),
    }


def test_a_newer_format_is_refused_by_name(tmp_path):
    data = bytearray((HOME / "bytes_1" / "binary.bin").read_bytes())
    data[4] = envelope.FORMAT + 1
    with pytest.raises(ValueError, match=f"in format {envelope.FORMAT + 1}.*newer release"):
        from_bytes(data)

    store = shutil.copy(HOME / "store_1" / "store.sqlite", tmp_path)
    sql(store, f"PRAGMA user_version = {schema.FORMAT + 1}")
    with pytest.raises(StoreError, match=f"in format {schema.FORMAT + 1}.*upgrade"):
        Monitor(**frozen.keys_for(tmp_path))
