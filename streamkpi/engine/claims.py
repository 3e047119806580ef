"""Keeps two readers from counting the same partition."""

import itertools
import math
import threading
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass
class Claim:
    started: int
    ended: float = math.inf


class Claims:
    """A reader's positions are stale if anyone else has read the partition since it started."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ticks = itertools.count()
        self._latest: dict[str, Claim] = {}

    def start(self) -> Claim:
        return Claim(next(self._ticks))

    def take(self, claim: Claim, positions: Mapping[str, object], source: str) -> None:
        """A position of None says that the partition is forgotten, as a deleted file is."""
        with self._lock:
            for partition, position in positions.items():
                holder = self._latest.get(partition, claim)
                if holder is not claim and holder.ended > claim.started:
                    raise RuntimeError(f"{source} is already being consumed, and would count twice")
                if position is None:
                    self._latest.pop(partition, None)
                else:
                    self._latest[partition] = claim

    def end(self, claim: Claim) -> None:
        claim.ended = next(self._ticks)
