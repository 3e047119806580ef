"""Pairs a store with its Spark checkpoint. A mismatched pair would miss records or repeat them."""

import secrets
from contextlib import closing
from typing import Any

from pyspark.sql import SparkSession

from streamkpi.config.schema import Config
from streamkpi.connectors.files.fingerprint import digest
from streamkpi.engine.distributed.driver_state import DriverState
from streamkpi.errors import ConfigError, counted
from streamkpi.ingest.source import Positions, Side

_MARKER = "streamkpi-"  # an empty file, whose name ends in the store's token


class Checkpoint:
    """A folder on any file system that Spark can reach."""

    def __init__(self, spark: SparkSession, config: Config) -> None:
        location, self._state = config.spark.checkpoint or f"{config.state}.spark", config.state
        self.location = location if "://" in location else f"file://{location}"
        self._name = self.location.removeprefix("file://")
        java: Any = spark._jvm  # noqa: SLF001
        self._path = java.org.apache.hadoop.fs.Path
        self._bytes_of = java.org.apache.commons.io.IOUtils.toByteArray
        hadoop = spark._jsparkSession.sessionState().newHadoopConf()  # noqa: SLF001
        self._files = self._path(self.location).getFileSystem(hadoop)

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
        committed = max(map(int, filter(str.isdecimal, self._list("commits"))), default=-1)
        if driver.batch not in (committed, committed + 1):
            ours, theirs = counted(driver.batch + 1, "commit"), committed + 1
            raise self._mismatch(driver, f"has {theirs:,} where {self._state} has {ours}")
        # An older copy of the checkpoint would reuse a counted batch's number for other records.
        if driver.batch >= 0 and self.offsets_digest(driver.batch) != driver.offsets_digest:
            raise self._mismatch(driver, f"lacks the last batch that {self._state} has counted")
        if driver.positions != positions:
            raise self._mismatch(driver, f"is behind {self._state}, which has run without Spark")
        for side, source in sources.items():
            if (before := driver.sources.get(side)) != source:
                raise self._mismatch(driver, f"has its {side} from {before}, not from {source}")
        return {}

    def offsets_digest(self, batch: int) -> str | None:
        if not self._files.exists(path := self._path(self.location, f"offsets/{batch}")):
            return None
        with closing(self._files.open(path)) as stream:
            return digest(bytes(self._bytes_of(stream)))

    def write_marker(self, token: str) -> None:
        if not self._list():
            self._files.create(self._path(self.location, _MARKER + token)).close()

    def _mismatch(self, driver: DriverState, cause: str) -> ConfigError:
        advice = (
            "name the right one in spark.checkpoint, or start a new state and a new checkpoint"
            if driver.is_bound
            else "delete it or name another in spark.checkpoint, and Spark reads on from the store"
        )
        return ConfigError(f"the Spark checkpoint {self._name} {cause}: {advice}")

    def _list(self, folder: str = ".") -> list[str]:
        path = self._path(self.location, folder)
        listed = self._files.listStatus(path) if self._files.exists(path) else []
        return [status.getPath().getName() for status in listed]
