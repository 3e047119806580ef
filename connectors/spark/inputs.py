"""The interface of a source that Spark streams: a folder or a topic."""

from abc import ABC, abstractmethod
from typing import Any

from pyspark.sql import DataFrame, SparkSession

from streamkpi.connectors.spark.tasks import Read
from streamkpi.ingest.source import Batch, Positions


class Input(ABC):
    name: str
    identity: str  # set by `open` at the latest. A checkpoint belongs to one identity
    read: Read
    local_pattern: str | None = None  # a glob, for files that the driver can list

    @abstractmethod
    def open(self, positions: Positions, *, must_exist: bool) -> Batch:
        """Checks that the source can be read from `positions`, and returns its status."""

    @abstractmethod
    def frame(self, spark: SparkSession, *, ignore_data_loss: bool) -> DataFrame:
        """No limit on a batch's size: predictions may expire only once the sources are drained."""

    def poll(self, positions: Positions, end_offsets: dict[str, Any]) -> Batch | None:
        """The source's status, if it has changed. `end_offsets` are from Spark's last batch."""
        return None

    def close(self) -> None:  # noqa: B027
        pass
