"""`make bench`: streamkpi beside its peers, in one run. Exits 1 if a ratio misses its target."""

import platform
import sqlite3
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the shapes of the accuracy tests

# Each is imported when it runs, so that the join's processes do not load the other parts' peers.
PARTS = (
    "speed",
    "quantiles",
    "ranking",
    "reports",
    "streaming",
    "fleet",
    "footprint",
    "reading",
    "accuracy",
    "join",
    "detector",
    "rules",
    "incidents",
    "analyses",
    "serving",
    "storage",
    "scaling",
    "spark_join",
)

if __name__ == "__main__":
    packages = ("streamkpi", "numpy", "river", "scikit-learn", "pandas", "pyarrow")
    print(f"Python {platform.python_version()} on {platform.machine()};", end=" ")
    print(", ".join(f"{name} {version(name)}" for name in packages), end=", ")
    print("SQLite", sqlite3.sqlite_version)
    met = True
    for name in sys.argv[1:] or PARTS:
        print()
        met &= import_module(name).report() is not False
    sys.exit(0 if met else 1)
