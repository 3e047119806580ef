"""A process's own memory, on Linux."""

import re
from pathlib import Path


def peak_megabytes() -> float:
    """getrusage would count what the parent held when it started this process."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
