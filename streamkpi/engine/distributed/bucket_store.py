"""One bucket's share of the join's tables.

What lasts is a changelog, which Spark keeps in its state store. The tables themselves, and their
indexes, are a cache on the executor's disk. An executor that lacks it replays the changelog.
"""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Protocol

import msgspec

from streamkpi.config.schema import Config
from streamkpi.engine.distributed.lasting_scratch import LastingScratch
from streamkpi.errors import StoreError
from streamkpi.state.checkpoint import BlobChanges, Delta
from streamkpi.state.thresholds import Thresholds
from streamkpi.state.windows import Windowing
from streamkpi.store import database, schema
from streamkpi.store.blobs import Blobs
from streamkpi.store.parts import in_chunks
from streamkpi.store.state_table import StateTable
from streamkpi.store.store import Store

_HEAD = -1  # its key in the changelog
_LEAST_COST = 2**12  # of replaying a change, in bytes
_Block = tuple[str, Any, bytes | None]  # its table, key and value


class Changelog(Protocol):
    """All that one attempt at a batch writes here is committed together, or else lost."""

    def get(self, key: int, /) -> bytes | None: ...
    def __setitem__(self, key: int, value: bytes, /) -> None: ...
    def __delitem__(self, key: int, /) -> None: ...


class _Head(msgspec.Struct):
    format: int  # of the tables that the changes are to
    version: str = ""  # drawn anew by each attempt at a batch
    first: int = 0
    end: int = 0
    size: int = 0  # of the changes from `first` to `end`


class _Change(msgspec.Struct, omit_defaults=True):
    blocks: list[_Block] = []
    dropped: list[tuple[str, Any, Any]] = []
    state: dict[str, dict[str, Any]] = {}


class BucketStore(Store):
    """The parts of a store that the join uses. Without a `commit`, the cache is rebuilt."""

    def __init__(self, config: Config, thresholds: Thresholds, log: Changelog, home: Path) -> None:
        self.config, self.windows, self._thresholds = config, Windowing.of(config), thresholds
        self._log, head, path = log, log.get(_HEAD), home / "tables.db"
        self._head = msgspec.msgpack.decode(head, type=_Head) if head else _Head(schema.FORMAT)
        schema.check_format("the join's state in Spark's checkpoint", self._head.format)
        home.mkdir(parents=True, exist_ok=True)
        with ExitStack() as opened, database.store_errors(path):
            opened.enter_context(closing(database.lock(path)))
            self.scratch = LastingScratch(config, home / "indexes", self._head.version)
            if not self.scratch.is_filled:
                path.unlink(missing_ok=True)
            self._database = opened.enter_context(closing(database.connect(path, writing=True)))
            self.transaction = self._database.transaction
            self.state, self.blobs = StateTable(self._database), Blobs(self._database)
            for pragma in ("journal_mode", "synchronous", "secure_delete"):
                self._database.execute(f"PRAGMA {pragma} = OFF")
            self._database.execute("BEGIN")
            if not self.scratch.is_filled:
                self._replay()
            self._opened = opened.pop_all()

    @property
    def thresholds(self) -> Thresholds:
        return self._thresholds

    def write(self, delta: Delta) -> None:
        """Takes the blobs and the state out of the delta."""
        blobs, delta.blobs = delta.blobs, BlobChanges()
        state = {kind.name: msgspec.to_builtins(values) for kind, values in delta.state.items()}
        delta.state.clear()
        self._apply(blobs, state)
        blocks = ((name, *item) for name, own in blobs.values.items() for item in own.items())
        self._append(blocks, _Change([], blobs.dropped, state))

    def commit(self) -> None:
        head = self._head
        if head.size > 2 * self._size():
            self._compact()
        if (data := msgspec.msgpack.encode(head)) != self._log.get(_HEAD):
            head.version = secrets.token_hex(16)
            data = msgspec.msgpack.encode(head)
            self._log[_HEAD] = data
        self._database.execute("COMMIT")
        self.scratch.keep(head.version)

    def _apply(self, blobs: BlobChanges, state: dict[str, dict[str, Any]]) -> None:
        self.blobs.save(blobs)
        for kind, values in state.items():
            self.state.write_json(kind, values)

    def _append(self, blocks: Iterable[_Block], last: _Change) -> None:
        for chunk in in_chunks(blocks, lambda block: len(block[2] or b"")):
            self._append_one(_Change(chunk))
        if last != _Change():
            self._append_one(last)

    def _append_one(self, change: _Change) -> None:
        head, data = self._head, msgspec.msgpack.encode(change)
        self._log[head.end] = data
        head.end, head.size = head.end + 1, head.size + max(len(data), _LEAST_COST)

    def _replay(self) -> None:
        schema.create(self._database)
        for key in range(self._head.first, self._head.end):
            if (data := self._log.get(key)) is None:
                raise StoreError("Spark's checkpoint lacks some of the join's state")
            change = msgspec.msgpack.decode(data, type=_Change)
            values: dict[str, dict[Any, bytes | None]] = defaultdict(dict)
            for table, block, value in change.blocks:
                values[table][block] = value
            self._apply(BlobChanges(values, change.dropped), change.state)

    def _compact(self) -> None:
        """Half the changelog is obsolete by now, so the rewrite costs no more than that did."""
        head = self._head
        for key in range(head.first, head.end):
            del self._log[key]
        head.first, head.size = head.end, 0
        kinds = self._database.execute("SELECT DISTINCT kind FROM state").fetchall()
        state = {kind: self.state.read_json(kind) for (kind,) in kinds}
        self._append(self._blocks(), _Change(state=state))

    def _blocks(self) -> Iterator[_Block]:
        for table in schema.BLOB_TABLES:
            yield from self._database.execute(f"SELECT '{table}', key, value FROM {table}")

    def _size(self) -> int:
        query = (
            "SELECT (page_count - freelist_count) * page_size"
            " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        return int(self._database.execute(query).fetchone()[0])
