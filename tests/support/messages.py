"""Predictions to wrap in messages, and the figures that every wrapping must give."""

import shutil

from streamkpi import report
from support.commands import streamkpi, streamkpi_json
from support.compare import assert_close
from support.data import ROOT
from support.records import predictions

RECORDS = predictions(120)
KEYS = {"window": "1h", "segments": ["country"]}
CLEAN = report(RECORDS, **KEYS).to_dict()
LOTS = [RECORDS[at : at + 6] for at in range(0, 120, 6)]


def run_example(name, folder, **addresses):
    toml = folder / f"{name}.toml"
    shutil.copy(ROOT / "examples" / toml.name, toml)
    for topic, url in addresses.items():
        toml.write_text(toml.read_text().replace(f"kafka://127.0.0.1:9092/{topic}", url))
    assert "WARNING" not in streamkpi("run", toml, "--until-end").stderr
    result = streamkpi_json("query", toml)
    assert_close(result["metrics"], CLEAN["metrics"])
    assert_close(*([w["metrics"] for w in each["windows"]] for each in (result, CLEAN)))
    return result
