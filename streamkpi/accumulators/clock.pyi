from typing import Any

CLOCK_SKEW: int

def advance(
    clock: dict[str, int], times: Any, window: int, now: int, no_time: int, out: Any
) -> dict[str, int]: ...
