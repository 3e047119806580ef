"""Pairs a store with its Spark checkpoint. A mismatched pair would miss records or repeat them."""

import json
import secrets
import shutil
import tempfile
import weakref
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession

from streamkpi.config.schema import Config
from streamkpi.connectors.files.fingerprint import digest
from streamkpi.engine.distributed.driver_state import DriverState
from streamkpi.errors import ConfigError, counted
from streamkpi.ingest.source import Positions, Side

_MARKER = "streamkpi-"  # an empty file, whose name ends in the store's token
_JOIN = "join"  # a folder for the query with labels. The first release had its files above it
_COMMIT = b'v1\n{"nextBatchWatermarkMs":0}'
_SPARKS_FILES = "commits", "offsets", "sources", "state", "metadata"


class Checkpoint:
    """A folder on any file system that Spark can reach."""

    def __init__(self, spark: SparkSession, config: Config) -> None:
        location, self._state = config.spark.checkpoint or f"{config.state}.spark", config.state
        self.location = location if "://" in location else f"file://{location}"
        self._is_local = str(spark.sparkContext.master).startswith("local")
        self._query = _JOIN if config.labels else "."
        self._name = self.location.removeprefix("file://")
        java: Any = spark._jvm  # noqa: SLF001
        self._path = java.org.apache.hadoop.fs.Path
        self._bytes_of = java.org.apache.commons.io.IOUtils.toByteArray
        hadoop = spark._jsparkSession.sessionState().newHadoopConf()  # noqa: SLF001
        self._files = self._path(self.location).getFileSystem(hadoop)

    @property
    def query_location(self) -> str:
        return f"{self.location}/{self._query}".removesuffix("/.")

    def reconcile(
        self, driver: DriverState, sources: dict[Side, str], positions: Positions
    ) -> dict[str, Any]:
        """Checks that the store matches. For a new checkpoint, returns the state to save."""
        if not (names := self._list()):
            if driver.is_bound:
                raise ConfigError(
                    f"{self._state} needs its Spark checkpoint, and there is none at {self._name}: "
                    "name it in spark.checkpoint, or start a new state"
                )
            token = secrets.token_hex(16)
            return {"token": token, "batch": -1, "sources": sources, "positions": positions}
        if not any(name.startswith(_MARKER) for name in names):
            raise ConfigError(
                f"spark.checkpoint: {self._name} holds other files: name a new folder"
            )
        if not driver.token or _MARKER + driver.token not in names:
            raise self._mismatch(driver, f"does not belong to {self._state}")
        query = "." if driver.released and not driver.buckets else self._query
        committed = self.last_committed(query)
        if driver.batch not in (committed, committed + 1):
            ours, theirs = counted(driver.batch + 1, "commit"), committed + 1
            raise self._mismatch(driver, f"has {theirs:,} where {self._state} has {ours}")
        # An older copy of the checkpoint would reuse a counted batch's number for other records.
        if driver.batch >= 0 and self.offsets_digest(driver.batch, query) != driver.offsets_digest:
            raise self._mismatch(driver, f"lacks the last batch that {self._state} has counted")
        if driver.positions != positions:
            raise self._mismatch(driver, f"is behind {self._state}, which has run without Spark")
        for side, source in sources.items():
            if (before := driver.sources.get(side)) != source:
                raise self._mismatch(driver, f"has its {side} from {before}, not from {source}")
        return {}

    def last_committed(self, query: str | None = None) -> int:
        commits = self._list(f"{query or self._query}/commits")
        return max(map(int, filter(str.isdecimal, commits)), default=-1)

    def offsets_digest(self, batch: int, query: str | None = None) -> str | None:
        """None unless Spark has planned the batch."""
        name = f"{query or self._query}/offsets/{batch}"
        return digest(self._read(name)) if self._files.exists(self._at(name)) else None

    def open_released(self, batch: int) -> str:
        """A location at which Spark reads the first release's state, as of this batch."""
        # It reads only a committed batch. The store has counted this one, so its state is whole.
        if self.last_committed(".") < batch:
            # Renamed when it is whole, so that a crash cannot leave an empty commit.
            with closing(self._files.create(draft := self._at("commits/.draft"))) as commit:
                commit.write(_COMMIT)
            self._files.rename(draft, self._at(f"commits/{batch}"))
        if "%" not in self._path(self.location).toUri().toString():
            return self.location
        # Spark's reader escapes such a name twice.
        if not (self._is_local and self.location.startswith("file://")):
            raise ConfigError(
                f"Spark cannot read an earlier release's state at {self._name}: copy the folder "
                "to a path without spaces or marks, and name that in spark.checkpoint"
            )
        weakref.finalize(self, shutil.rmtree, folder := tempfile.mkdtemp())
        (link := Path(folder, "checkpoint")).symlink_to(self._name)
        return f"file://{link}"

    def released_files(self, batch: int) -> list[str]:
        """Those that the first release had read by the end of this batch."""
        paths = set()
        # Each log starts with a version, and that of offsets goes on with the settings.
        for source, line in enumerate(self._read(f"offsets/{batch}").splitlines()[2:]):
            last = -1 if line == b"-" else json.loads(line).get("logOffset")
            for name in self._list(f"sources/{source}") if isinstance(last, int) else ():
                if (number := name.removesuffix(".compact")).isdecimal() and int(number) <= last:
                    lines = self._read(f"sources/{source}/{name}").splitlines()[1:]
                    paths |= {unquote(json.loads(each)["path"]) for each in lines}
        return sorted(path.removeprefix("file://") for path in paths)

    def delete_released(self) -> None:
        for name in _SPARKS_FILES:
            self._files.delete(self._at(name), True)

    def write_marker(self, token: str) -> None:
        if not self._list():
            self._files.create(self._at(_MARKER + token)).close()

    def _mismatch(self, driver: DriverState, cause: str) -> ConfigError:
        advice = (
            "name the right one in spark.checkpoint, or start a new state and a new checkpoint"
            if driver.is_bound
            else "delete it or name another in spark.checkpoint, and Spark reads on from the store"
        )
        return ConfigError(f"the Spark checkpoint {self._name} {cause}: {advice}")

    def _at(self, name: str) -> Any:
        return self._path(self.location, name)

    def _read(self, name: str) -> bytes:
        with closing(self._files.open(self._at(name))) as stream:
            return bytes(self._bytes_of(stream))

    def _list(self, folder: str = ".") -> list[str]:
        path = self._at(folder)
        listed = self._files.listStatus(path) if self._files.exists(path) else []
        return [status.getPath().getName() for status in listed]
