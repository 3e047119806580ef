"""What a released streamkpi stored opens, and carries on."""

import io
import json
import pickle
import re
import shutil
import subprocess
import sys
from unittest.mock import patch

import pytest

import frozen
import streamkpi
from frozen import EVENTS, HALF, HOME
from frozen.objects import OBJECTS
from streamkpi import DriftDetector, Monitor, StoreError, from_bytes, report
from streamkpi.metrics import envelope
from streamkpi.metrics.task import TASKS
from streamkpi.outputs import pickling
from streamkpi.store import schema
from support.compare import assert_close, shaped_like, without
from support.stores import sql, stored


def samples(kind, names, latest):
    """The latest format must have every name. An earlier one has those of its time."""
    pairs = ((name, version) for name in names for version in range(1, latest + 1))
    return [(x, y) for x, y in pairs if y == latest or any(HOME.glob(f"{kind}_{y}/{x}.*"))]


BYTES = samples("bytes", frozen.ACCUMULATORS, envelope.FORMAT)
PICKLES = samples("pickles", OBJECTS, pickling.FORMAT)


@pytest.mark.parametrize(("name", "version"), BYTES)
def test_an_accumulator_carries_on(name, version):
    state = from_bytes((path := HOME / f"bytes_{version}" / f"{name}.bin").read_bytes())
    if version > 1:
        recorded = without(json.loads(path.with_suffix(".json").read_text()), *frozen.WORDING)
        assert_close(shaped_like(state.result(), recorded), recorded)
    assert_close(state.result(), frozen.fed(name, EVENTS[:HALF]).result())
    assert_close(frozen.fed(name, EVENTS[HALF:], state).result(), frozen.fed(name, EVENTS).result())


@pytest.mark.parametrize("version", range(1, envelope.FORMAT + 1))
@pytest.mark.parametrize("kind", frozen.DETECTORS)
def test_a_detector_carries_on(kind, version):
    detector = DriftDetector()
    detector.__setstate__((HOME / f"bytes_{version}" / f"detector_{kind}.bin").read_bytes())
    assert (
        frozen.alarms(detector, EVENTS[HALF:]) == frozen.alarms(DriftDetector(kind), EVENTS) != []
    )


def test_a_store_of_format_1_with_waiting_predictions_and_a_firing_alert_carries_on(tmp_path):
    for folder in (old := tmp_path / "old", new := tmp_path / "new"):
        folder.mkdir()
    shutil.copy(HOME / "store_1" / "store.sqlite", old)
    figures = json.loads((HOME / "store_1" / "figures.json").read_text())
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


def released(name, version):
    return pickle.loads((HOME / f"pickles_{version}" / f"{name}.pickle").read_bytes())


def parsed(page):
    """Its text, and its unrounded figures as numbers: their last bits depend on the processor."""
    pieces = re.split(r"(\d\.\d{12,})", page)
    return pieces[::2], list(map(float, pieces[1::2]))


def test_there_is_a_pickle_of_every_public_class_and_bytes_of_every_task():
    classes = {type(released(name, pickling.FORMAT)).__name__ for name in OBJECTS}
    assert set(streamkpi.__all__) - classes == {"Monitor", "from_bytes", "report"}
    assert classes >= {"FileSource", "KafkaSource", "RiverSource"}
    held = {
        envelope.unseal(x.read_bytes()).task for x in HOME.glob(f"bytes_{envelope.FORMAT}/*.bin")
    }
    assert held >= {
        x for x, task in TASKS.items() if task.accumulator.__name__ in streamkpi.__all__
    }


@pytest.mark.parametrize(("name", "version"), PICKLES)
def test_a_released_pickle_does_what_a_new_object_does(name, version, tmp_path, monkeypatch):
    def use(value):
        if isinstance(value, Exception):
            return type(value).__name__, str(value)
        if name == "detector":
            return frozen.alarms(value, EVENTS[HALF:])
        if name == "reader":
            return repr(value.config)
        if name == "full_report":
            frame = value.to_frame(["window", "class", "weight"]).astype({"window": str})
            return (
                without(value.to_dict(), *frozen.WORDING),
                frame.to_dict("list"),
                value._page_trends(),
            )
        if name == "report":
            frame = value.to_frame(["window", "class"]).astype({"window": str})
            return (
                without(value.to_dict(), "traffic", "as_of"),
                frame.to_dict("list"),
                str(value),
                parsed(value.to_html()),
            )
        if name.endswith("explanation"):
            return without(value.to_dict(), *(["examples"] if version == 1 else frozen.WORDING))
        if name == "kafka_source":
            return [str(getattr(value, attribute)) for attribute in vars(OBJECTS[name]())]
        if name.endswith("source"):
            return report(value).to_dict()
        return value.get() if name == "river_metric" else value.result()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("y_true,y_score\n1,0.7\n0,0.6\n")
    fresh = OBJECTS[name]()
    if (name, version) == (
        "report",
        1,
    ):  # the released one has no intervals, nor the panes of trends
        fresh._history = None
        fresh.summary = without(fresh.summary, "intervals")
    expected = use(fresh)
    assert_close(use(released(name, version)), expected)
    assert_close(use(pickle.loads(pickle.dumps(released(name, version)))), expected)


@pytest.mark.parametrize(("name", "version"), [("report", 1), ("kafka_source", 1), ("report", 2)])
def test_a_pickle_loads_before_streamkpi_is_imported(name, version):
    script = "import pickle, sys; print(type(pickle.load(sys.stdin.buffer)).__name__)"
    data = (HOME / f"pickles_{version}" / f"{name}.pickle").read_bytes()
    loaded = subprocess.check_output([sys.executable, "-c", script], input=data).decode()
    assert loaded.strip() == type(OBJECTS[name]()).__name__


def test_a_new_pickle_names_nothing_that_a_frozen_one_does_not(tmp_path, monkeypatch):
    """Whatever a pickle names can never be moved."""

    class Noting(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    monkeypatch.chdir(tmp_path)
    names = set()
    for name in OBJECTS:
        with (HOME / f"pickles_{pickling.FORMAT}" / f"{name}.pickle").open("rb") as file:
            Noting(file).load()
    known, names = names, set()
    for make in OBJECTS.values():
        Noting(io.BytesIO(pickle.dumps(make()))).load()
    assert {name for name in names - known if name.startswith("streamkpi.")} == set()
    assert not [name for name in names if name.startswith(("streamkpi.query", "streamkpi.sto"))]


@pytest.mark.parametrize("name", ["report", "explanation"])
def test_a_newer_pickle_is_refused_by_name(name):
    with patch.object(pickling, "FORMAT", pickling.FORMAT + 1):
        data = pickle.dumps(released(name, 2))
    with pytest.raises(ValueError, match=f"in format {pickling.FORMAT + 1}.*upgrade"):
        pickle.loads(data)


def test_a_newer_format_is_refused_by_name(tmp_path):
    data = bytearray((HOME / "bytes_1" / "binary.bin").read_bytes())
    data[4] = envelope.FORMAT + 1
    with pytest.raises(ValueError, match=f"in format {envelope.FORMAT + 1}.*newer release"):
        from_bytes(data)

    store = shutil.copy(HOME / "store_1" / "store.sqlite", tmp_path)
    sql(store, f"PRAGMA user_version = {schema.FORMAT + 1}")
    with pytest.raises(StoreError, match=f"in format {schema.FORMAT + 1}.*upgrade"):
        Monitor(**frozen.keys_for(tmp_path))
