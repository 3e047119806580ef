"""Real prediction logs. They belong to other people, so they are read in place."""

import json
import os
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("STREAMKPI_DATA", ROOT.parent / "shared" / "data"))


def log_path(name):
    if not (DATA / name).exists():
        pytest.skip(f"{name} is not in {DATA}: set STREAMKPI_DATA to the folder of real logs")
    return DATA / name


def expected(name):
    return json.loads(log_path("expected.json").read_text())[name]
