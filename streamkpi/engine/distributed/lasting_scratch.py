"""Keeps the join's indexes in files between batches, so that no batch has to rebuild them."""

import mmap
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamkpi.accumulators.hash_index import HashIndex
from streamkpi.config.schema import Config
from streamkpi.join.scratch import Scratch

LARGEST_INLINE = 2**14  # bytes

_Memory = tuple[str, bytes]  # the name of a file, or else the content


class _Manifest(msgspec.Struct):
    version: str
    indexes: dict[str, tuple[bytes, list[tuple[int, _Memory]]]] = {}
    arrays: dict[str, _Memory] = {}


class LastingScratch(Scratch):
    """The files change in place. So their manifest is deleted first, and written again last."""

    def __init__(self, config: Config, folder: Path, version: str) -> None:
        """The files are used only if `keep` was last called with this version."""
        super().__init__(config)
        self._folder, self._manifest_path = folder, folder / "manifest"
        self._indexes: dict[str, HashIndex] = {}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._mapped = WeakValueDictionary[str, mmap.mmap]()
        self._files: set[str] = set()
        self._kept = _Manifest(version)
        folder.mkdir(exist_ok=True)
        with suppress(FileNotFoundError, msgspec.DecodeError):
            found = msgspec.msgpack.decode(self._manifest_path.read_bytes(), type=_Manifest)
            if found.version == version:
                self._kept, self.is_filled = found, True
        for path in [self._manifest_path] if self.is_filled else list(folder.iterdir()):
            path.unlink()

    def index(self, name: str) -> HashIndex:
        index = self._indexes[name] = HashIndex(self._allocate)
        if name in self._kept.indexes:
            secret, shards = self._kept.indexes[name]
            index.adopt(secret, [(size, self._opened(memory)) for size, memory in shards])
        return index

    def array(self, name: str, dtype: Any) -> NDArray[Any]:
        memory = self._arrays[name] = self._opened(self._kept.arrays.get(name, ("", b"")))
        return np.frombuffer(memory.data, dtype)

    def keep(self, version: str) -> None:
        manifest = _Manifest(version)
        for name, index in self._indexes.items():
            secret, shards = index.parts()
            manifest.indexes[name] = secret, [(size, self._named(x)) for size, x in shards]
        manifest.arrays = {name: self._named(memory) for name, memory in self._arrays.items()}
        self._delete_unused()
        self._manifest_path.write_bytes(msgspec.msgpack.encode(manifest))

    def _zeros(self, name: str, size: int) -> NDArray[Any]:
        memory = self._arrays[name] = self._allocate(size)
        return memory

    def _allocate(self, size: int) -> NDArray[np.uint8]:
        if size <= LARGEST_INLINE:
            return np.zeros(size, np.uint8)
        self._delete_unused()
        # Written out, since a hole that the disk has no room for would kill the process.
        (self._folder / (name := secrets.token_hex(8))).write_bytes(bytes(size))
        return self._opened((name, b""))

    def _opened(self, memory: _Memory) -> NDArray[np.uint8]:
        name, content = memory
        if not name:
            return np.frombuffer(content, np.uint8).copy()
        with (self._folder / name).open("r+b") as file:
            mapped = self._mapped[name] = mmap.mmap(file.fileno(), 0)
        self._files.add(name)
        return np.ndarray(len(mapped), np.uint8, mapped)

    def _named(self, memory: NDArray[np.uint8]) -> _Memory:
        base: object = memory.base
        names = [name for name, mapped in self._mapped.items() if mapped is base]
        return (names[0], b"") if names else ("", memory.tobytes())

    def _delete_unused(self) -> None:
        for name in self._files - set(self._mapped):
            (self._folder / name).unlink()
            self._files.remove(name)
