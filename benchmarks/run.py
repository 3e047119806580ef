"""`make bench`: streamkpi beside its peers, in one run. Exits 1 if a ratio misses its target."""

import platform
import sys
from importlib.metadata import version
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for the shapes of the accuracy tests

import accuracy
import speed

packages = ("streamkpi", "numpy", "river", "scikit-learn", "pandas", "pyarrow")
print(f"Python {platform.python_version()} on {platform.machine()};", end=" ")
print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")
met = speed.report()
print()
accuracy.report()
sys.exit(0 if met else 1)
