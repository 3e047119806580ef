"""What a stream needs of each kind of source."""

from abc import ABC, abstractmethod

from pyspark.sql import DataFrame, SparkSession

from streamkpi.connectors.spark.tasks import Read
from streamkpi.ingest.source import Batch, Positions


class Input(ABC):
    name: str
    identity: str  # once it is open. A checkpoint is of no use for another
    read: Read
    local_pattern: str | None = None  # of files that the driver can look at

    @abstractmethod
    def open(self, positions: Positions, *, must_exist: bool) -> Batch:
        """Fails if it cannot be read from there on. The batch has no records."""

    @abstractmethod
    def frame(self, spark: SparkSession, *, skips_losses: bool) -> DataFrame:
        """With no limit on a batch: a wait may only end once the sources are read to their ends."""

    def poll(self, positions: Positions, end_offsets: object) -> Batch | None:
        """How far it has got, if that is news. `end_offsets` are those of Spark's last batch."""
        return None

    def close(self) -> None:  # noqa: B027
        pass
