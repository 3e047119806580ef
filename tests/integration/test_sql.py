"""Databases as sources: PostgreSQL and SQLite."""

import pickle
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest

from streamkpi import ConfigError, Monitor, SourceError, report
from streamkpi.connectors.sql import database, position, source
from support.commands import streamkpi, streamkpi_json, wait_until
from support.compare import assert_close
from support.files import written
from support.postgres import PASSWORD
from support.records import as_csv, predictions
from support.stores import fates

RECORDS = [{"id": at} | each for at, each in enumerate(predictions(200))]
QUERY = "SELECT * FROM log WHERE country NOT LIKE '%:x' -- all of them"
BOTH = pytest.mark.parametrize(
    "kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.external)]
)


class Table:
    def __init__(self, url, connect, mark):
        self.url, self.connect, self._mark = url, connect, mark
        columns = "id bigint, timestamp timestamptz, y_true int, y_score numeric, country text"
        self.run(f"CREATE TABLE log ({columns})")

    def run(self, statement):
        with closing(self.connect()) as connection:
            connection.execute(statement)
            connection.commit()

    def insert(self, records, connection=None):
        own = connection or self.connect()
        marks = ", ".join([self._mark] * 5)
        statement = f"INSERT INTO log (id, timestamp, y_true, y_score, country) VALUES ({marks})"
        own.cursor().executemany(statement, [list(each.values()) for each in records])
        if not connection:
            own.commit()
            own.close()


@pytest.fixture
def table(kind, request, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(source, "_REST_AFTER_SWEEP", 5)
    monkeypatch.setattr(database, "BATCH_ROWS", 16)
    if kind == "sqlite":
        return Table(
            f"sqlite:///{tmp_path}/crm.db", partial(sqlite3.connect, tmp_path / "crm.db"), "?"
        )
    server = request.getfixturevalue("postgres")
    monkeypatch.setenv("PASSWORD", PASSWORD)
    name = server.new_database()
    url = f"postgresql://monitor:${{PASSWORD}}@127.0.0.1:{server.port}/{name}"
    return Table(url, partial(server.connect, name), "%s")


def monitor_of(table, folder, cursor="timestamp", query=QUERY, **keys):
    given = {"source": table.url, "query": query, "cursor": cursor}
    return Monitor(state=folder / "s.db", segments=["country"], predictions=given, **keys)


def drained(*arguments, accept_gap=False, **keys):
    with monitor_of(*arguments, **keys) as monitor:
        monitor.run(until_end=True, accept_gap=accept_gap)
    return monitor.query().to_dict()


def clean(records):
    return report(records, window="1h", segments=["country"]).to_dict()


@contextmanager
def following(monitor):
    with ThreadPoolExecutor(1) as pool:
        with monitor:
            running = pool.submit(monitor.run)
            yield lambda count: wait_until(
                lambda: running.done() or monitor.query().to_dict()["events"]["read"] == count
            )
        running.result()


@BOTH
def test_a_report_needs_no_cursor(table):
    table.insert(RECORDS)
    result = report(
        table.url, predictions={"query": "SELECT * FROM log;"}, window="1h", segments=["country"]
    )
    assert_close(result.to_dict(), clean(RECORDS))


@BOTH
@pytest.mark.parametrize("cursor", ["id", "timestamp", "y_true", "y_score"])
def test_each_row_counts_once_over_restarts_in_whatever_order_it_commits(table, tmp_path, cursor):
    parts = RECORDS[100:150], RECORDS[150:], RECORDS[:100], RECORDS[:7] * 2, []
    for done in range(1, len(parts) + 1):
        table.insert(parts[done - 1])
        expected = clean([each for part in parts[:done] for each in part])
        assert_close(drained(table, tmp_path, cursor)["windows"], expected["windows"])


@BOTH
def test_a_changed_query_or_table_counts_nothing_twice(table, tmp_path, caplog):
    table.insert(RECORDS[:100])
    drained(table, tmp_path)
    table.run("ALTER TABLE log ADD COLUMN amount int DEFAULT 5")
    table.insert(RECORDS[100:])
    result = drained(table, tmp_path, query="SELECT * FROM log", features=["amount"])
    assert fates(result) == {"count": 200, "read": 200}
    assert "predictions.query has changed" in caplog.text
    with pytest.raises(SourceError, match=r"by the cursor 'timestamp'.*--accept-gap"):
        drained(table, tmp_path, cursor="id")
    assert drained(table, tmp_path, cursor="id", accept_gap=True)["events"]["read"] == 400


@BOTH
def test_a_row_from_before_all_that_is_remembered_is_a_gap(table, tmp_path, monkeypatch):
    for name, value in (("FEWEST_ROWS", 40), ("MOST_ROWS", 40), ("_BLOCK_ROWS", 10)):
        monkeypatch.setattr(position, name, value)
    table.insert([*RECORDS[1:150], RECORDS[0] | {"id": 10**9}])
    drained(table, tmp_path, "id")
    table.insert(RECORDS[150:])
    assert "gaps" not in drained(table, tmp_path, "id")
    table.insert([RECORDS[0], RECORDS[190]])
    for _ in range(2):
        result = drained(table, tmp_path, "id")
        assert result["events"]["read"] == 201
        (gap,) = result["gaps"]
        assert gap["missed"].startswith("1 row of the database crm")


@BOTH
def test_labels_are_joined_and_corrected_and_no_secret_shows(table, tmp_path, monkeypatch):
    table.insert(RECORDS)
    written(tmp_path, as_csv(RECORDS).replace("y_true", "unused"), "log.csv")
    text = f"""predictions.source = "log.csv"
        [labels]
        source = "{table.url.replace(f"{tmp_path}/", "")}"
        query = "SELECT id, y_true, timestamp AS updated_at FROM log"
        cursor = "updated_at"
        """
    toml = written(tmp_path, text, "m.toml")
    log = streamkpi("run", toml, "--until-end").stderr
    table.run(
        "UPDATE log SET y_true = 1 - y_true, timestamp = '2024-04-01T00:00:00+00:00' WHERE id < 9"
    )
    with Monitor.from_toml(toml) as monitor:
        monitor.run(until_end=True)
    monkeypatch.delenv("PASSWORD", raising=False)
    result = streamkpi_json("query", toml)
    corrected = [each | {"y_true": 1 - each["y_true"]} for each in RECORDS[:9]]
    assert_close(result["metrics"], clean(corrected + RECORDS[9:])["metrics"])
    assert (result["events"]["corrected"], result["events"]["duplicate"]) == (9, 0)
    assert b"w:rd" not in log.encode() + (tmp_path / "m.db").read_bytes()


@pytest.mark.external
@pytest.mark.parametrize("kind", ["postgres"])
def test_an_open_transaction_and_an_outage_lose_nothing(table, postgres, tmp_path, caplog):
    with following(monitor := monitor_of(table, tmp_path)) as wait_for:
        with table.connect() as slow:
            table.insert(RECORDS[:10], slow)
            table.insert(RECORDS[10:100])
            wait_for(90)
        wait_for(100)
        with postgres.stopped():
            wait_until(lambda: monitor.progress().latest["predictions"].is_unavailable)
        table.insert(RECORDS[100:])
        wait_for(200)
    assert_close(monitor.query().to_dict()["windows"], clean(RECORDS)["windows"])
    assert caplog.text.count("Pausing, since the database crm") == 1
    assert "answers again" in caplog.text


@pytest.mark.external
@pytest.mark.parametrize("kind", ["postgres"])
def test_a_wrong_password_stops_the_monitor_and_is_not_shown(table, tmp_path):
    right, table.url = table.url, table.url.replace("${PASSWORD}", "hunter2")
    with monitor_of(table, tmp_path) as monitor, pytest.raises(SourceError) as caught:
        monitor.run()
    assert "password authentication failed" in str(caught.value)
    assert b"hunter2" not in str(caught.value).encode() + pickle.dumps(monitor.query())
    table.url = right
    table.run("CREATE SEQUENCE s")
    table.insert(RECORDS[:1])
    with pytest.raises(SourceError, match="read-only transaction"):
        drained(table, tmp_path, query="SELECT *, nextval('s') FROM log")


@BOTH
@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"query": "SELECT * FROM absent"}, SourceError, "cannot read the database crm.*absent"),
        ({"query": "SELECT id FROM log"}, ConfigError, "the query of .* has no column 'y_true'"),
        ({"cursor": "timestmp"}, ConfigError, "did you mean 'timestamp'"),
        ({"cursor": None}, ConfigError, "predictions.cursor: name a column"),
        ({"query": None, "cursor": None}, ConfigError, "predictions.query: give the SELECT"),
    ],
)
def test_a_mistake_is_named(table, tmp_path, keys, error, message):
    with pytest.raises(error, match=message):
        drained(table, tmp_path, **keys)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://a:hunter2@b:port/c",
        "postgresql://a:x@hunter2@b/c",
        "postgresql+x://a:hunter2@b",
    ],
)
def test_a_wrong_address_is_not_repeated(url):
    with pytest.raises(ConfigError, match=r"predictions\.source: expected an address") as caught:
        report(url, predictions={"query": QUERY})
    assert "hunter2" not in str(caught.value)


def test_a_missing_sqlite_file_is_not_made(tmp_path):
    with pytest.raises(SourceError, match="unable to open"):
        report(f"sqlite:///{tmp_path}/absent.db", predictions={"query": QUERY})
    assert not list(tmp_path.iterdir())


@pytest.mark.external
@pytest.mark.parametrize("kind", ["postgres"])
def test_no_row_counts_twice_as_the_servers_clocks_go_back(table, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_REST_AFTER_SWEEP", 10**6)
    table.run(f"ALTER DATABASE {table.url.rpartition('/')[2]} SET timezone = 'Europe/Berlin'")
    with following(monitor := monitor_of(table, tmp_path)) as wait_for:
        for at, clock in enumerate(["00:59", "01:01", "01:02", "01:03", "02:01"]):
            table.insert([RECORDS[at] | {"timestamp": f"2024-10-27T{clock}:00+00:00"}])
            wait_for(at + 1)
        wait_until(lambda: len(monitor.query().to_dict()["windows"]) == 3)
    assert fates(monitor.query().to_dict()) == {"count": 5, "read": 5}


@pytest.mark.parametrize("kind", ["sqlite"])
def test_a_text_cursor_must_sort_by_its_codes(table, tmp_path):
    table.insert([RECORDS[0] | {"country": name} for name in ("a", "B")])
    query = "SELECT *, country COLLATE {} AS code FROM log"
    with pytest.raises(SourceError, match="cursor: the database sorts 'B' after 'a'"):
        drained(table, tmp_path, "code", query.format("NOCASE"))
    assert drained(table, tmp_path, "code", query.format("BINARY"))["events"]["read"] == 2


@BOTH
def test_ids_that_start_again_are_noticed(table, tmp_path, monkeypatch):
    for name, value in (("FEWEST_ROWS", 40), ("MOST_ROWS", 40), ("_BLOCK_ROWS", 10)):
        monkeypatch.setattr(position, name, value)
    table.insert(RECORDS)
    drained(table, tmp_path, "id")
    table.run("DELETE FROM log")
    assert "gaps" not in drained(table, tmp_path, "id")
    table.insert(RECORDS[:5])
    with pytest.raises(SourceError, match=r"up to id 199.*started again.*--accept-gap"):
        drained(table, tmp_path, "id")
    assert drained(table, tmp_path, "id", accept_gap=True)["events"]["read"] == 205


@pytest.mark.parametrize("kind", ["sqlite"])
def test_sqlite_can_be_written_during_a_read(table):
    table.insert(RECORDS)
    with closing(database.SqlDatabase(table.url, QUERY, "source")) as reader:
        batches = reader.rows("id", 9)
        first = next(batches)
        table.insert(RECORDS[:1], writer := table.connect(timeout=0))
        writer.commit()
        writer.close()
        assert [row[0] for rows in (first, *batches) for row in rows] == [*range(10, 200)]


@pytest.mark.external
@pytest.mark.parametrize("kind", ["postgres"])
def test_a_password_among_the_options_may_hold_any_character(table, monkeypatch):
    monkeypatch.setenv("PASSWORD", "a&hunter2=b")
    url = table.url.replace(":${PASSWORD}", "") + "?password=${PASSWORD}"
    with pytest.raises(SourceError, match="password authentication failed"):
        report(url, predictions={"query": QUERY})
