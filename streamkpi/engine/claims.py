"""Keeps two readers from counting the same partition."""

import itertools
import math
import threading
from collections.abc import Iterable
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

    def take(self, claim: Claim, partitions: Iterable[str], source: str) -> None:
        with self._lock:
            for partition in partitions:
                holder = self._latest.get(partition, claim)
                if holder is not claim and holder.ended > claim.started:
                    raise RuntimeError(f"{source} is already being consumed, and would count twice")
                self._latest[partition] = claim

    def end(self, claim: Claim) -> None:
        claim.ended = next(self._ticks)
