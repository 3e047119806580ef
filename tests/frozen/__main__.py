"""Writes the samples of the present format, unless it has some."""

import json
import tempfile
from pathlib import Path

from frozen import ACCUMULATORS, DETECTORS, EVENTS, HALF, HOME, alarms, fed, run
from streamkpi import DriftDetector
from streamkpi.metrics import envelope
from streamkpi.store import schema

if not (folder := HOME / f"bytes_{envelope.FORMAT}").exists():
    folder.mkdir()
    for name in ACCUMULATORS:
        (folder / f"{name}.bin").write_bytes(fed(name, EVENTS[:HALF]).to_bytes())
    for kind in DETECTORS:
        alarms(detector := DriftDetector(kind), EVENTS[:HALF])
        (folder / f"detector_{kind}.bin").write_bytes(detector.__getstate__())

if not (folder := HOME / f"store_{schema.FORMAT}").exists():
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        result = run(Path(scratch), HALF, copy_to=folder / "store.sqlite")
    kept = {key: result[key] for key in ("events", "metrics", "windows", "segments", "alerts")}
    (folder / "figures.json").write_text(json.dumps(kept) + "\n")
