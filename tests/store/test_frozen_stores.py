"""Each frozen store opens whole and carries on. Together they hold all that a store can."""

import ast
import gc
import json
from contextlib import chdir
from pathlib import Path

import msgspec
import pytest
from msgspec import msgpack

import streamkpi.connectors
from frozen import HOME, archives
from frozen.monitors import SAMPLES, Binary, RankingOnBuckets
from streamkpi import Monitor, StoreError
from streamkpi.metrics.task import TASKS
from streamkpi.rules.rule import Rule
from streamkpi.state.checkpoint import MapState
from streamkpi.state.components import COMPONENTS
from streamkpi.state.panes import PaneKind
from streamkpi.store import schema
from support.compare import assert_close, shaped_like, without
from support.stores import sql

FROZEN = [
    (version, name)
    for version in range(2, schema.FORMAT + 1)
    for name in SAMPLES
    if version == schema.FORMAT or (HOME / f"stores_{version}" / f"{name}.tar.xz").exists()
]
# The label join and Spark's driver delete these as they take over from format 1.
ONLY_IN_FORMAT_1 = {"match log", "spark waiting"}


def unpacked(version, name, folder):
    return archives.unpack(HOME / f"stores_{version}" / f"{name}.tar.xz", folder)


def comparable(figures):
    """Today's rules may weigh the same past otherwise, but must come to the same state."""
    query = figures["query"]
    states = [(x["name"], x["segment"], x["state"]) for x in query.get("rules", [])]
    firing = [(x["name"], x["kind"]) for x in query.get("alerts", []) if not x["resolved"]]
    return without(figures, "alerts", "rules", "mutes"), states, sorted(firing)


@pytest.mark.parametrize(("version", "name"), FROZEN)
def test_it_gives_its_recorded_figures_and_carries_on(version, name, tmp_path):
    sample = SAMPLES[name]()
    with chdir(unpacked(version, name, tmp_path / "frozen")):
        recorded = json.loads(Path("figures.json").read_text())
        assert recorded["query"]["metrics"]["count"]
        assert_close(shaped_like(sample.figures(), recorded), recorded, 1e-7)
        sample.carry_on()
        resumed = sample.figures()
        expected = sample.expected()
    assert_close(shaped_like(resumed["query"]["metrics"], expected), expected, 1e-9)

    known = {alert["id"]: alert["opened"] for alert in recorded["query"].get("alerts", [])}
    assert known.items() <= {(x["id"], x["opened"]) for x in resumed["query"].get("alerts", [])}

    with chdir(tmp_path):  # all in today's code
        sample.history()
        sample.carry_on()
        assert_close(comparable(resumed), comparable(sample.figures()), 1e-7)


def test_refused_messages_are_delivered_once_and_a_mute_holds(tmp_path):
    with chdir(unpacked(2, "binary", tmp_path)):
        waiting = sql("store.sqlite", "SELECT value FROM state WHERE kind = 'outbox'")
        keys = [message["key"] for message in Binary().carry_on()]
        alerts = Binary().figures()["query"]["alerts"]
    assert len(keys) == len(set(keys))
    assert set(keys) >= {json.loads(value)[1]["key"] for (value,) in waiting} != set()
    assert [x["segment"] for x in alerts if x["muted_until"]] == [{"country": "FR"}]


def test_a_newer_changelog_is_refused_by_name(tmp_path):
    sample = RankingOnBuckets()
    with chdir(unpacked(2, "buckets_by_id", tmp_path)):
        logs = msgpack.decode(sample.CHANGELOGS.read_bytes())
        for log in logs.values():
            log[-1] = msgpack.encode(msgpack.decode(log[-1]) | {"format": schema.FORMAT + 1})
        sample.CHANGELOGS.write_bytes(msgpack.encode(logs))
        with pytest.raises(StoreError, match=f"in format {schema.FORMAT + 1}.*upgrade"):
            sample.carry_on()


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    """Runs a query on every sample of the present format."""
    home = tmp_path_factory.mktemp("stores")
    for archive in (HOME / f"stores_{schema.FORMAT}").iterdir():
        archives.unpack(archive, home / archive.name)
    stores = [*home.glob("*/store.sqlite"), *home.glob("*/*/spark.db")]
    return lambda query: {row for store in stores for row in sql(store, query)}


def is_built_in(kind):
    return kind.__module__.startswith("streamkpi.")


def test_a_sample_holds_each_component_in_its_present_version(found):
    held = found("SELECT component, version FROM pane_parts")
    present = {(name, kind.VERSION) for name, kind in COMPONENTS.items() if is_built_in(kind)}
    assert present <= {(name.partition(" ")[0], version) for name, version in held}


def test_a_sample_holds_each_task_and_each_kind_of_pane_and_of_alert(found):
    tasks = found("SELECT value FROM state WHERE kind = 'setting' AND name = 'task'")
    assert tasks == {(json.dumps(x),) for x, task in TASKS.items() if is_built_in(task.accumulator)}
    assert found("SELECT kind FROM pane_parts") == set(zip(PaneKind))
    alerts = found("SELECT value FROM state WHERE kind IN ('alert', 'past alert')")
    kinds = {json.loads(value)["kind"] for (value,) in alerts}
    assert kinds == {"threshold", "drift", "surge", "quality", "silence"}


def test_the_tables_are_as_frozen_and_a_sample_fills_each(found, tmp_path):
    Monitor(state=tmp_path / "new.db").close()
    tables = sql(tmp_path / "new.db", "SELECT name, type, sql FROM sqlite_master")
    frozen = unpacked(schema.FORMAT, "expired", tmp_path) / "store.sqlite"
    assert set(tables) == set(sql(frozen, "SELECT name, type, sql FROM sqlite_master"))
    empty = [x for x, kind, _ in tables if kind == "table" and not found(f"SELECT 1 FROM {x}")]
    assert not empty


def declared_kinds():
    """The name in each call of MapState. One that ends in a variable is cut before that."""
    for package in (streamkpi, streamkpi.connectors):
        for file in Path(package.__file__).parent.rglob("*.py"):
            nodes = ast.walk(ast.parse(text)) if "MapState" in (text := file.read_text()) else ()
            for call in (node for node in nodes if isinstance(node, ast.Call)):
                if ast.unparse(call.func).partition("[")[0] == "MapState":
                    name = call.args[0]
                    yield (name.values[0] if isinstance(name, ast.JoinedStr) else name).value


def test_a_sample_holds_each_kind_of_checkpoint_state(found):
    kinds = {kind for (kind,) in found("SELECT kind FROM state")}
    held = {"snapshot " if kind.startswith("snapshot ") else kind for kind in kinds}
    assert held == set(declared_kinds()) - ONLY_IN_FORMAT_1


def is_kept_by(kind, stored):
    """Whether all of a stored value outlasts being read as this type and written again."""

    def holds(new, old):
        if isinstance(old, dict):
            return all(key in new and holds(new[key], old[key]) for key in old)
        if isinstance(old, list):
            is_set = sorted(map(repr, new)) == sorted(map(repr, old))
            return is_set or (len(new) >= len(old) and all(map(holds, new, old)))
        return new == old or (new != new and old != old)

    try:
        written = msgspec.to_builtins(msgspec.convert(stored, kind))
    except msgspec.ValidationError:
        return False
    return holds(json.loads(json.dumps(written)), stored)


def test_no_field_of_the_stored_state_is_dropped(found):
    """A renamed field would silently take its default."""
    gc.unfreeze()  # so that it lists the objects that imports made
    types = {x.name: x.type for x in gc.get_objects() if type(x) is MapState}
    gc.freeze()
    for kind, value in found("SELECT kind, value FROM state WHERE kind NOT LIKE 'snapshot %'"):
        assert is_kept_by(types[kind], json.loads(value)), kind


def test_each_kind_of_rule_has_a_sample_and_reads_all_of_it(found):
    def state_types(kind):
        own = {kind.STATE} if "STATE" in vars(kind) and is_built_in(kind) else set()
        return own.union(*map(state_types, kind.__subclasses__()))

    records = found("SELECT value FROM state WHERE kind IN ('rule', 'baseline')")
    states = filter(None, (json.loads(value)["state"] for (value,) in records))
    readers = [{x for x in state_types(Rule) if is_kept_by(x, state)} for state in states]
    assert all(readers)
    assert set().union(*readers) == state_types(Rule)
