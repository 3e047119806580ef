"""The command, for spark-submit. It dies after our commit of a batch, and before Spark's."""

import os
import runpy
import signal

from streamkpi.connectors.spark.streams import SparkQuery

commit = SparkQuery.commit


def commit_and_die(stream, deltas, batch):
    commit(stream, deltas, batch)
    if batch == int(os.environ["FATAL_BATCH"]):
        os.killpg(0, signal.SIGKILL)  # the test starts it in a group of its own


SparkQuery.commit = commit_and_die
runpy.run_module("streamkpi", run_name="__main__")
