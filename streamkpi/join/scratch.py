"""Memory for the hash indexes. They are caches, so a large one can live in scratch files."""

import mmap
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import HashIndex
from streamkpi.config.schema import Config

LARGEST_IN_MEMORY = 2**21  # bytes, for each of an index's 32 shards


class Scratch:
    """Gives out empty indexes and arrays. A subclass may keep them, by name, for a later join."""

    is_filled = False  # they are as an earlier join left them, and need no rebuilding

    def __init__(self, config: Config) -> None:
        self._config = config

    def index(self, name: str) -> HashIndex:
        return new_index(self._config)

    def array(self, name: str, dtype: Any) -> NDArray[Any]:
        return np.zeros(0, dtype)

    def grown(self, name: str, array: NDArray[Any], size: int) -> NDArray[Any]:
        """The array, padded with zeros to at least `size` items."""
        if len(array) >= size:
            return array
        grown = self._zeros(name, size * array.itemsize * int(np.prod(array.shape[1:])))
        grown = grown.view(array.dtype).reshape(size, *array.shape[1:])
        grown[: len(array)] = array
        return grown

    def _zeros(self, name: str, size: int) -> NDArray[Any]:
        return np.zeros(size, np.uint8)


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
