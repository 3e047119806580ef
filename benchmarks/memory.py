"""What Linux has counted for this process."""

from pathlib import Path


def from_proc(file: str, name: str) -> int:
    lines = Path("/proc/self", file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def peak_megabytes() -> float:
    """getrusage would count what the parent held when it started this process."""
    return from_proc("status", "VmHWM") / 1024
