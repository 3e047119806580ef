"""Builds the readers of untrusted bytes with sanitizers, and runs `inputs.py` against them."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from support.data import ROOT

MODULES = ("json_scanner", "record_batches")
SOURCES = ROOT / "build" / "cython" / "connectors" / "formats"  # as the last build left them
FLAGS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fwrapv"]


def runtime():
    """AddressSanitizer's library, or None if the compiler has none."""
    path = Path(subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip())
    return path if path.is_absolute() else None


def fuzz(seed, rounds):
    """Returns the finished process. A sanitizer's finding ends it, and is on standard error."""
    with tempfile.TemporaryDirectory() as folder:
        for name in MODULES:
            files = [SOURCES / f"{name}.c", "-o", f"{folder}/{name}.so"]
            headers = f"-I{sysconfig.get_path('include')}"
            subprocess.run(["cc", "-shared", "-fPIC", "-w", *FLAGS, headers, *files], check=True)
        # The C++ library comes first too, or Arrow's first exception would end the process.
        environment = os.environ | {
            "LD_PRELOAD": f"{runtime()} libstdc++.so.6",
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
            "PYTHONMALLOC": "malloc",
            "ARROW_DEFAULT_MEMORY_POOL": "system",
            "PYTHONPATH": str(ROOT / "tests"),
        }
        command = [sys.executable, "-m", "fuzz.inputs", folder, str(seed), str(rounds)]
        return subprocess.run(command, env=environment, text=True, capture_output=True, check=False)
