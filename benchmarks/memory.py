"""What Linux has counted for a process."""

from pathlib import Path


def from_proc(file: str, name: str, process: int | str = "self") -> int:
    lines = Path("/proc", str(process), file).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def peak_megabytes(process: int | str = "self") -> float:
    """getrusage would count what the parent held when it started this process."""
    return from_proc("status", "VmHWM", process) / 1024
