"""Finds the packages and builds the compiled modules. The rest is declared in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

# Compensated sums need every operation rounded as written, so none may be fused. Nothing traps,
# which lets a loop with conditions become vector instructions.
GCC_FLAGS = ["-ffp-contract=off", "-fno-trapping-math", "-g0"]
GCC_FLAGS += [] if "-O0" in os.environ.get("CFLAGS", "").split() else ["-O3"]
FLAGS = ["/fp:precise"] if sys.platform == "win32" else GCC_FLAGS
COMPILED = {
    "streamkpi.accumulators": "streamkpi/accumulators",
    "streamkpi.connectors.formats": "connectors/formats",
}
CORES = os.cpu_count() or 1

setup(
    packages=[
        name.replace("connectors", "streamkpi.connectors", 1)
        for name in find_packages(include=["streamkpi*", "connectors*"])
    ],
    ext_modules=cythonize(
        [
            Extension(f"{package}.{path.stem}", [str(path)], extra_compile_args=FLAGS)
            for package, folder in COMPILED.items()
            for path in sorted(Path(folder).glob("*.pyx"))
        ],
        build_dir="build/cython",
        # Elsewhere, Cython's workers would each run this file again.
        nthreads=CORES if sys.platform == "linux" and sys.version_info < (3, 14) else 0,
        compiler_directives={
            "language_level": 3,
            "auto_pickle": False,
            "binding": False,
            "boundscheck": False,
            "cdivision": True,
            "embedsignature": True,
            "embedsignature.format": "clinic",
            "initializedcheck": False,
            "wraparound": False,
        },
    ),
    options={"build_ext": {"parallel": CORES}},
)
