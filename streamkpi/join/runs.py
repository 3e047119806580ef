"""Keys and their bytes in sorted arrays, which take a quarter of a dict's memory and time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from streamkpi.ingest.parsing.ids import Keys


@dataclass(frozen=True)
class Run:
    keys: Keys  # distinct, and rising
    values: Any  # an Arrow array

    @classmethod
    def of(cls, keys: Keys, values: Sequence[bytes]) -> "Run":
        return cls(keys, pa.array(values, pa.large_binary()))

    @classmethod
    def merged(cls, runs: Sequence["Run"]) -> "Run":
        """Of the values under one key, the last run's stays."""
        keys = np.concatenate([run.keys for run in runs])
        order = keys.argsort(kind="stable")
        keys = keys[order]
        is_last = np.append(keys[1:] != keys[:-1], True)
        values = pa.concat_arrays([run.values for run in runs])
        return cls(keys[is_last], values.take(order[is_last]))

    def __len__(self) -> int:
        return len(self.keys)

    def find(self, keys: Keys) -> tuple[Any, Any]:
        """Which of the keys are here, and their values."""
        places = self.keys.searchsorted(keys).clip(max=len(self) - 1)
        are_here = self.keys[places] == keys
        return are_here, self.values.take(places[are_here]).to_numpy(zero_copy_only=False)


def add_run(runs: list[Run], run: Run) -> None:
    """Keeps each run several times as long as the next, so that there are few to search."""
    runs.append(run)
    while len(runs) > 1 and len(runs[-2]) < 3 * len(runs[-1]):
        runs[-2:] = [Run.merged(runs[-2:])]
