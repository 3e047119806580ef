"""A few odd records are rejected. A long run of them stops the source, and is read again."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.connectors.files import text as text_files
from streamkpi.connectors.formats import tables
from support.commands import streamkpi, streamkpi_json, wait_until
from support.records import as_csv, as_jsonl
from support.stores import fates, stored, stored_count

GOOD = {"timestamp": "2024-03-01T10:00:00Z", "y_true": 1, "y_score": 0.9, "model": "a"}
ODD = GOOD | {"timestamp": "01/03/2024 10:00"}
OTHER = ODD | {"model": "b"}
WRITERS = {
    "jsonl": lambda path, rows: path.write_text(as_jsonl(rows).replace("\n", "\n\n", 30)),
    "csv": lambda path, rows: pd.DataFrame(rows).assign(note="a\nb").to_csv(path),
    "json": lambda path, rows: path.write_text(json.dumps(rows, indent=1)),
    "gz": lambda path, rows: path.write_bytes(gzip.compress(as_csv(rows).encode())),
    "parquet": lambda path, rows: pd.DataFrame(rows).to_parquet(path),
}


@pytest.fixture(params=["small batches", "one batch"])
def batches(request, monkeypatch):
    if request.param == "small batches":
        monkeypatch.setattr(text_files, "BLOCK_BYTES", 5000)
        monkeypatch.setattr(tables, "BATCH_ROWS", 64)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


def append(path, rows):
    with path.open("a") as file:
        file.write(as_jsonl(rows))


def keys_for(log):
    return {
        "state": log.parent / "s.db",
        "predictions": {"source": str(log), "where": {"model": "a"}},
    }


def run(log, accept_gap=False, **keys):
    with Monitor(**keys_for(log) | keys) as monitor:
        monitor.run(until_end=True, accept_gap=accept_gap)
    return fates(monitor.query().to_dict())


@pytest.mark.parametrize("form", WRITERS)
def test_a_shorter_run_is_rejected(log, batches, form):
    WRITERS[form](log, [*[ODD] * 999, GOOD, *[ODD] * 999, *[GOOD, ODD] * 500])
    for _ in range(2):
        assert run(log) == {"count": 501, "read": 2999, "rejected": 2498}


@pytest.mark.parametrize("form", WRITERS)
def test_a_long_run_stops_and_is_read_again(log, batches, form):
    WRITERS[form](log, [*[GOOD, ODD] * 50, GOOD, *[ODD, OTHER] * 1000, GOOD])
    for _ in range(2):
        with pytest.raises(ConfigError, match=r"1,000 records in a row.*Set date_order"):
            run(log)
        assert fates(stored(**keys_for(log))) == {"count": 51, "read": 101, "rejected": 50}
    expected = {"count": 1052, "read": 2102, "rejected": 50, "filtered": 1000}
    assert run(log, date_order="DMY") == expected


def test_a_long_run_can_be_rejected_instead(log):
    append(log, [GOOD, *[ODD] * 1500])
    assert run(log, accept_gap=True) == {"count": 1, "read": 1501, "rejected": 1500}
    append(log, [ODD, GOOD])
    assert run(log) == {"count": 2, "read": 1503, "rejected": 1501}


def test_a_run_goes_on_over_restarts_and_loses_only_its_first_few(log, caplog):
    append(log, [GOOD])
    run(log)
    for size in (10, 10, 10, 500, 469):
        append(log, [ODD] * size)
        assert run(log)["rejected"] <= 20
    assert "Leaving 979 such records unread" in caplog.text
    append(log, [ODD])
    with pytest.raises(ConfigError, match="log, line 22"):
        run(log)
    assert run(log, date_order="DMY") == {"count": 981, "read": 1001, "rejected": 20}


@pytest.mark.parametrize("seed", range(5))
def test_every_record_has_one_fate_wherever_the_restarts_fall(log, batches, seed):
    random = np.random.default_rng(seed)
    rows = [row for _ in range(30) for row in [random.choice([GOOD, ODD, OTHER])] * 45]
    rows = [GOOD, *rows, GOOD]
    for part in np.split(np.array(rows), np.sort(random.choice(len(rows), 8)) + 1):
        append(log, part.tolist())
        result = run(log)
    counts = {"count": rows.count(GOOD), "rejected": rows.count(ODD), "filtered": rows.count(OTHER)}
    assert result == counts | {"read": len(rows)}


def test_a_record_with_several_rows_is_never_cut(log):
    def record(*times):
        return GOOD | {"times": [each["timestamp"] for each in times]}

    append(log, [record(GOOD, GOOD), record(GOOD, ODD), *[record(ODD, ODD)] * 600])
    keys = {"fields": {"timestamp": "times[*]"}}
    assert run(log, **keys) == {"count": 3, "read": 4, "rejected": 1}
    assert run(log, **keys, date_order="DMY") == {"count": 1203, "read": 1204, "rejected": 1}


@pytest.mark.slow
def test_a_followed_file_gives_up_a_few_and_reads_the_rest_once_it_can(log):
    def wait_for(count):
        wait_until(lambda: stored_count(**keys_for(log)) == count)

    append(log, [GOOD, ODD])
    with ThreadPoolExecutor(1) as pool, Monitor(**keys_for(log)) as monitor:
        reading = pool.submit(monitor.run)
        wait_for(2)
        append(log, [GOOD, *[ODD] * 100])
        wait_for(3)
        append(log, [GOOD | {"timestamp": "13/03/2024 10:00"}])
        wait_for(104)
    reading.result()
    assert run(log) == {"count": 103, "read": 104, "rejected": 1}


def test_a_rotation_loses_no_held_record_unseen(log):
    append(log, [GOOD, *[ODD] * 100])
    with ThreadPoolExecutor(1) as pool, Monitor(**keys_for(log)) as monitor:
        reading = pool.submit(monitor.run)
        wait_until(lambda: stored_count(**keys_for(log)) == 1)
        log.rename(log.with_suffix(".1"))
        append(log, [GOOD | {"y_true": 0}])
        wait_until(lambda: stored_count(**keys_for(log)) == 102)
    reading.result()
    assert run(log) == {"count": 2, "read": 102, "rejected": 100}


def test_a_copy_does_not_hide_the_held_records_of_its_original(log):
    append(log, [GOOD, *[ODD] * 100])
    append(log.with_name("log (1)"), [GOOD, *[ODD] * 100])
    keys = {"predictions": {"source": f"{log}*"}}
    run(log, **keys)
    assert run(log, **keys, date_order="DMY")["read"] == 101


def test_labels_and_decimals_are_treated_alike(tmp_path):
    append(tmp_path / "p", [{"id": at, "y_pred": 1} for at in range(1100)])
    values = ["1,234", "7", "1,234", "7", *["1,234"] * 1096]
    append(tmp_path / "l", [{"id": at, "y_true": value} for at, value in enumerate(values)])
    keys = {"task": "regression", "predictions": {"source": str(tmp_path / "p")}}
    labels = {"source": str(tmp_path / "l")}
    with pytest.raises(ConfigError, match=r"l, line 5: y_true is '1,234'.*Set decimal"):
        run(tmp_path / "p", **keys, labels=labels)
    result = run(tmp_path / "p", **keys, labels=labels | {"decimal": "."})
    assert (result["count"], result["rejected"]) == (1098, 2)


def test_a_pipe_and_a_table_reject_a_few(tmp_path):
    rows = [ODD, ODD, GOOD, ODD] * 20
    (toml := tmp_path / "m.toml").write_text('predictions.source = "-"')
    streamkpi("run", toml, input=as_jsonl(rows))
    with Monitor() as monitor:
        monitor.consume(pd.DataFrame(rows))
    for result in (streamkpi_json("query", toml), monitor.query().to_dict()):
        assert fates(result) == {"count": 20, "read": 80, "rejected": 60}


def test_a_report_still_refuses_more_than_one_percent(log):
    append(log, [*[GOOD] * 65, ODD] * 100)
    with pytest.raises(ConfigError, match="Set date_order"):
        report(log, window="1h")
    assert run(log) == {"count": 6500, "read": 6600, "rejected": 100}
