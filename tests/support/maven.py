"""Java libraries for the tests, cached outside the tree."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamkpi"


def jars(pom):
    """The folder of the jars that a POM lists, which Maven fetches on first use."""
    folder = CACHE / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two Mavens would trip over each other's downloads
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                fetched = Path(scratch) / "jars"
                goal = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
                subprocess.run(["mvn", "-B", "-q", "-f", pom, *goal], check=True)
                fetched.rename(folder)
    return folder
