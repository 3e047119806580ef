"""Java libraries for the tests, cached outside the tree."""

import fcntl
import hashlib
import os
import subprocess
import tempfile
from pathlib import Path


def jars(pom):
    """The folder of the jars that a POM lists, which Maven fetches on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streamkpi"
    folder = cache / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # two Mavens would trip over each other's downloads
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                fetched = Path(scratch) / "jars"
                goal = ["dependency:copy-dependencies", f"-DoutputDirectory={fetched}"]
                subprocess.run(["mvn", "-B", "-q", "-f", pom, *goal], check=True)
                fetched.rename(folder)
    return folder
