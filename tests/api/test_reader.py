"""Reading beside a monitor, and explaining a report."""

import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from streamkpi import ConfigError, Monitor, MonitorReader, StoreError, report
from support.alerts import stream
from support.on_call import fed, toml_for

LOG = stream(72, [(48, 72)], where="BR")
AS_ANOTHER_USER = """
import os, sys, streamkpi
readers = [streamkpi.MonitorReader(path) for path in sys.argv[1:]]
first = readers[0].query().to_dict(), readers[0].explain().to_dict()  # which imports all it needs
if not os.getuid():
    os.setuid(65534)
assert (readers[1].query().to_dict(), readers[1].explain().to_dict()) == first
"""


def test_a_reader_neither_needs_a_monitor_nor_keeps_one_from_starting(tmp_path):
    reader = MonitorReader(toml := toml_for(tmp_path, more="[serve]\nport = 0"))
    with pytest.raises(StoreError, match="no monitor has run"):
        reader.query()
    with Monitor.from_toml(toml) as monitor:
        monitor.consume(LOG)
        keys = {"since": "2d", "where": {"country": "BR"}, "window": "1d"}
        assert monitor.query(**keys).to_dict() == reader.query(**keys).to_dict()
        assert monitor.explain().to_dict() == reader.explain().to_dict()
    kept = reader.query("12h")
    assert fed(toml)["metrics"]["count"] == len(LOG)
    assert kept.explain().to_dict() == reader.explain("12h").to_dict()


@pytest.mark.parametrize("mode", [0o555, 0o777] if not os.getuid() else [0o555])
def test_a_store_that_is_not_ours_to_write_is_read_and_left_as_it_is(tmp_path, mode):
    fed(toml := toml_for(tmp_path), LOG)
    with tempfile.TemporaryDirectory() as name:
        for each in ("fraud.toml", "fraud.db"):
            Path(shutil.copy(tmp_path / each, name)).chmod(0o444)
        (folder := Path(name)).chmod(mode)
        subprocess.run(
            [sys.executable, "-c", AS_ANOTHER_USER, toml, folder / toml.name], check=True
        )
        assert len(list(folder.iterdir())) == 2


def test_a_report_explains_itself_as_a_monitor_does(tmp_path):
    fed(toml := toml_for(tmp_path), LOG)
    result = report(LOG, window="1h", segments=["country"])
    found = result.explain().to_dict()
    assert found == MonitorReader(toml).explain().to_dict()
    assert found["causes"][0]["value"] == "BR"
    for bare in (pickle.loads(pickle.dumps(result)), report(LOG)):
        with pytest.raises(ConfigError, match="keeps no windows to explain"):
            bare.explain()


def test_a_report_without_times_is_explained_by_its_reference():
    bad, good = (stream(24, x, where="BR").drop(columns="timestamp") for x in ([(0, 24)], []))
    found = report(bad, reference=good, segments=["country"]).explain().to_dict()
    assert (found["recent"]["count"], found["causes"][0]["value"]) == (2400, "BR")
