"""Runs one configuration on Spark and in one process, and compares the stores."""

import json
from contextlib import contextmanager
from pathlib import Path
from threading import Thread

from streamkpi import Monitor
from streamkpi.connectors.spark.monitor import SparkMonitor
from streamkpi.query.period import for_breakdowns
from streamkpi.query.reader import PaneReader
from streamkpi.state.windows import ALL_TIME
from support.compare import assert_close, without
from support.maven import jars
from support.records import as_csv
from support.stores import opened, stored
from support.topics import encoded

MASTER = "local-cluster[2,1,1024]"
POM = Path(__file__).parents[1] / "integration" / "spark" / "pom.xml"
# These runs are too short for the optimising compiler to pay.
QUICK_JAVA = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
PLAIN_FILES = (
    "org.apache.spark.sql.execution.streaming.checkpointing.FileSystemBasedCheckpointFileManager"
)


def spark_options():
    wanted = ("spark-sql-kafka", "spark-token-provider", "kafka-clients", "commons-pool2")
    return {
        "spark.jars": ",".join(str(x) for x in jars(POM).iterdir() if x.name.startswith(wanted)),
        "spark.ui.enabled": "false",
        "spark.driver.extraJavaOptions": QUICK_JAVA,
        "spark.executor.extraJavaOptions": QUICK_JAVA,
        "spark.sql.shuffle.partitions": "2",
        # These halve the fixed cost of a batch.
        "spark.sql.streaming.checkpoint.fileChecksum.enabled": "false",
        "spark.sql.streaming.checkpointFileManagerClass": PLAIN_FILES,
        "spark.sql.codegen.wholeStage": "false",
        "spark.locality.wait": "0",
    }


class Twins:
    """Two stores of one configuration. Spark feeds the first, and one process the second."""

    def __init__(self, folder, **keys):
        keys |= {"instance": ""}  # so that their alerts have the same ids
        self.keys = keys | {"state": folder / "spark.db", "spark": {"interval": "1s"}}
        self.varying = ["notes", "gaps"]  # they name the sources
        self.alone = keys | {"state": folder / "alone.db"}

    def run_on_spark(self, **flags):
        with SparkMonitor(MASTER, **self.keys) as monitor:
            monitor.run(until_end=True, **flags)
        return stored(**self.keys)

    def run_alone(self, **flags):
        with Monitor(**self.alone) as monitor:
            monitor.run(until_end=True, **flags)

    def run(self, **flags):
        self.run_on_spark(**flags)
        return self.compare(**flags)

    def compare(self, **flags):
        """Once one process has caught up. Returns the figures."""
        self.run_alone(**flags)
        ours, theirs = stored(**self.keys), stored(**self.alone)
        assert ours["events"] == theirs["events"]
        assert panes_of(self.keys) == panes_of(self.alone)
        assert_close(without(ours, *self.varying), without(theirs, *self.varying), 1e-9)
        return ours

    @contextmanager
    def running(self):
        """Gives a list, which gets the error if the run fails."""
        failures = []

        def run():
            try:
                monitor.run()
            except Exception as error:
                failures.append(error)

        with SparkMonitor(MASTER, **self.keys) as monitor:
            (thread := Thread(target=run)).start()
            yield failures
        thread.join()


def panes_of(keys):
    """Each pane's counts and bins."""
    with opened(**keys) as store, store.transaction():
        return {
            (start, which): (
                pane.predictions,
                pane.labelled,
                pane.metrics.dump()[1],
                [pane.distribution(field).dump() for field in store.schema.sketched[()]],
            )
            for start, panes in PaneReader(store, for_breakdowns(store)).scan(ALL_TIME)
            for which, pane in panes.items()
        }


def drop_in(path, records):
    """A file that appears whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}")
    lines = (json.dumps(record, default=str) + "\n" for record in records)
    hidden.write_text(as_csv(records) if path.suffix == ".csv" else "".join(lines))
    hidden.rename(path)


def produce_by_id(broker, topic, records, field="id"):
    """As a service would, so that an id's records keep their order."""
    with broker.producer() as producer:
        for record in records:
            key = None if isinstance(record, bytes) else str(record.get(field)).encode()
            producer.send(topic, encoded(record), key)
