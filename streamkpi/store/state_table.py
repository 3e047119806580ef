"""Checkpoint state, stored as checksummed JSON."""

import json
import zlib
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from streamkpi.state.checkpoint import MapState, ValueState
from streamkpi.store.database import Database

V = TypeVar("V")


class StateTable:
    TABLE = "state"

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, state: MapState[V]) -> dict[str, V]:
        stored = self.read_json(state.name)
        return {key: msgspec.convert(value, state.type) for key, value in stored.items()}

    def get(self, state: ValueState[V]) -> V:
        found = self.read_json(state.map.name, state.key)
        return msgspec.convert(found[state.key], state.map.type) if found else state.default

    def write(self, state: MapState[V], values: Mapping[str, V | None]) -> None:
        """A value of None deletes its key."""
        self.write_json(state.name, msgspec.to_builtins(values))

    def delete_before(self, state: MapState[V], key: str) -> None:
        self._database.execute("DELETE FROM state WHERE kind = ? AND name < ?", [state.name, key])

    def read_json(self, kind: str, key: str | None = None) -> dict[str, Any]:
        query = f"SELECT name, value, crc FROM {self.TABLE} WHERE kind = ?"
        arguments = [kind] if key is None else [kind, key]
        rows = self._database.execute(query + " AND name = ?" * (key is not None), arguments)
        values = {}
        for name, text, crc in rows.fetchall():
            if crc != _checksum(kind, name, text):
                raise self._database.damaged(f"the checksum of a {kind} does not match")
            values[name] = json.loads(text)
        return values

    def write_json(self, kind: str, values: Mapping[str, Any]) -> None:
        # Not msgspec's encoder, which would lose infinities and refuse lone surrogates.
        texts = {name: json.dumps(value) for name, value in values.items() if value is not None}
        self._database.executemany(
            f"INSERT OR REPLACE INTO {self.TABLE} VALUES (?, ?, ?, ?)",
            [(kind, name, text, _checksum(kind, name, text)) for name, text in texts.items()],
        )
        self._database.executemany(
            f"DELETE FROM {self.TABLE} WHERE kind = ? AND name = ?",
            [(kind, name) for name in values.keys() - texts.keys()],
        )


def _checksum(kind: str, name: object, text: object) -> int:
    return zlib.crc32(f"{kind}\0{name}\0{text}".encode())
