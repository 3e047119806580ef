"""Memory for the hash indexes. They are caches, so a large one can live in scratch files."""

import mmap
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import HashIndex
from streamkpi.config.schema import Config

LARGEST_IN_MEMORY = 2**21  # bytes, for each of an index's 32 shards


def new_index(config: Config) -> HashIndex:
    return HashIndex(partial(_allocate, Path(config.state).parent if config.state else None))


def _allocate(folder: Path | None, size: int) -> NDArray[np.uint8]:
    if size > LARGEST_IN_MEMORY:
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            # Written out, since a hole that the disk has no room for would kill the process.
            file.write(bytes(size))
            file.flush()
            return np.memmap(file, np.uint8, "r+")
    if size < mmap.PAGESIZE:
        return np.zeros(size, np.uint8)
    # Unlike memory from the heap, this goes back to the system when the shard outgrows it.
    return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8)
