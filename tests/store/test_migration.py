"""A store of format 1 can be read as it is, and a monitor migrates it in one transaction."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

import frozen
from frozen import HOME, expired
from streamkpi import ConfigError, Monitor, StoreError
from streamkpi.api.queries import explain_store
from streamkpi.api.rebaseline import rebaseline
from streamkpi.engine.distributed.driver_state import DRIVER
from streamkpi.outputs.report import Report
from streamkpi.store import database
from streamkpi.store.format1 import Format1State
from streamkpi.store.store import Store
from support.compare import assert_close, shaped_like, without
from support.stores import config_of, opened, sql, stored

FIGURES = json.loads((HOME / "expired_store_1" / "figures.json").read_text())

KILLED = """
import os, signal, sys
from pathlib import Path
from frozen import expired
from streamkpi import Monitor
from streamkpi.store import database

def connect(*arguments, plain=database.connect, **options):
    connection, left = plain(*arguments, **options), iter(range(int(sys.argv[2])))
    def count(statement):
        is_saving = statement == "COMMIT" and connection.total_changes  # and not ending a read
        if is_saving or statement.startswith(("CREATE", "INSERT", "DELETE", "DROP")):
            if next(left, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            if statement == "COMMIT":
                print(int(sys.argv[2]) - len(list(left)), flush=True)
                os._exit(0)
    connection.set_trace_callback(count)
    return connection

database.connect = connect
Monitor(**expired.keys_for(Path(sys.argv[1])))
"""


@pytest.fixture
def keys(tmp_path):
    shutil.copy(HOME / "expired_store_1" / "store.sqlite", tmp_path)
    return expired.keys_for(tmp_path)


def format_of(keys):
    return sql(keys["state"], "PRAGMA user_version")[0][0]


def without_wording(explanation):
    """A cause's sentence is worded anew. Each figure in it has a key of its own."""
    return explanation | {key: without(explanation[key], "summary") for key in ("causes", "shifts")}


def assert_as_stored(keys):
    explanation = explain_store(config_of(**keys), "2h", None, None).to_dict()
    found = {"query": stored(**keys), "explain": explanation}
    wanted = without(FIGURES["stored"], "detail")  # a rule words its state anew
    wanted["explain"] = without_wording(wanted["explain"])
    assert_close(shaped_like(found, wanted), wanted)


def test_queries_leave_it_as_it_is(keys):
    query = FIGURES["stored"]["query"]
    assert query["baseline"]["end"] < query["windows"][0]["start"]
    assert query["estimate_baseline"]["start"] < query["windows"][0]["start"]
    before = keys["state"].read_bytes()
    assert_as_stored(keys)
    assert keys["state"].read_bytes() == before


def test_a_monitor_migrates_it_and_the_figures_stay(keys):
    Monitor(**keys).close()
    assert format_of(keys) == 2
    assert_as_stored(keys)


def test_it_carries_on_to_the_figures_and_causes_of_the_release_that_wrote_it(keys, tmp_path):
    wanted = FIGURES["carried on"]
    assert {"quality", "scores"} <= {x["name"] for x in wanted["query"]["alerts"] if x["causes"]}
    result = expired.run(tmp_path, expired.FIRST_PART, len(frozen.EVENTS))
    # Alerts and rules are worded anew, and the distances have a bin beyond the baseline's range.
    assert result["query"]["drift"][1]["js"] == 1
    assert [x["kind"] for x in result["query"]["alerts"]] == ["threshold", *["drift"] * 5]
    wanted = without(wanted, "detail", "psi", "js")
    del wanted["query"]["rules"][0]["value"]  # now the mean since it rose
    wanted["query"]["alerts"] = without(wanted["query"]["alerts"], "summary")
    wanted["explain"] = without_wording(wanted["explain"])
    assert_close(shaped_like(result, wanted), wanted)


@pytest.mark.slow
def test_a_kill_in_the_middle_leaves_format_1(keys, tmp_path):
    def migrate(statements):
        command = [sys.executable, "-c", KILLED, tmp_path, str(statements)]
        return subprocess.run(command, capture_output=True, cwd=HOME.parent, timeout=60)

    total = int(migrate(10**6).stdout)  # it ends just before the commit
    for statements in (*range(1, total, total // 6), total - 2):
        assert migrate(statements).returncode == -signal.SIGKILL
        assert format_of(keys) == 1
        assert_as_stored(keys)
    Monitor(**keys).close()
    assert format_of(keys) == 2
    assert_as_stored(keys)


def test_a_configuration_that_does_not_fit_leaves_format_1(keys):
    with pytest.raises(ConfigError, match="window is '2h'"):
        Monitor(**keys | {"window": "2h", "retention": "8h", "alerts": []})
    assert format_of(keys) == 1


@pytest.mark.parametrize("column", ["sums", "histogram", "extras"])
def test_a_damaged_window_stays_damaged_and_does_not_stop_the_monitor(keys, column):
    first = "kind = 0 AND start = (SELECT min(start) FROM parts WHERE kind = 0)"
    sql(keys["state"], f"UPDATE parts SET {column} = zeroblob(length({column})) WHERE {first}")
    with pytest.raises(StoreError, match="is damaged"):
        stored(**keys)
    Monitor(**keys).close()
    assert format_of(keys) == 2
    with pytest.raises(StoreError, match="is damaged"):
        stored(**keys)


def test_a_query_that_has_begun_outlasts_the_migration(keys):
    sql(keys["state"], "PRAGMA journal_mode = WAL")  # as in a store that is not a backup
    with opened(**keys) as store:
        Monitor(**keys).close()
        query = FIGURES["stored"]["query"]
        assert_close(shaped_like(Report(store).to_dict(), query), query)


def test_a_request_for_a_new_baseline_reaches_the_monitor_that_migrates_it(keys):
    assert rebaseline(config_of(**keys), ["quality"], None)
    assert FIGURES["stored"]["query"]["baseline"]["rule"] == "quality"
    assert "baseline" not in stored(**keys)


def test_the_state_of_a_spark_driver_is_migrated(keys):
    old = json.loads((HOME / "spark_driver_1.json").read_text())
    with closing(database.connect(keys["state"], writing=True)) as connection:
        Format1State(connection).write_json("spark", {"standing": old})
    with closing(Store(config_of(**keys), writing=True)) as store:
        driver = store.state.get(DRIVER)
    assert (driver.token, driver.batch, driver.offsets_digest) == ("t", 2, "pl")
    assert (driver.released.batch, driver.released.evicted_before) == (2, 8)
    assert (driver.positions, driver.is_bound) == ({"0": 7}, True)
