"""Drives an engine with labels by hand, through restarts and failed checkpoints."""

import sqlite3
from contextlib import suppress
from unittest.mock import patch

from streamkpi import StoreError
from streamkpi.connectors.memory import RecordSource
from streamkpi.engine.engine import Engine
from streamkpi.ingest.decoding import decoded
from streamkpi.ingest.source import ReadRequest
from streamkpi.state.feeds import Feed
from streamkpi.store.pane_table import PaneTable
from streamkpi.store.store import Store
from support.records import at


def forecast(key, horizon):
    hour = (key + horizon) % 4
    return at(hour, id=f"{key} {horizon}", key=key, y_true=None, y_pred=key, shop=key % 2)


class Driver:
    def __init__(self, config):
        self.config = config
        self.open()

    def open(self):
        self.store = Store(self.config, writing=True)
        self.engine = Engine(self.store)
        self.labels = Feed("labels", is_empty=True)
        self.engine.open([self.labels])

    def add(self, records):
        side = "predictions" if records[0]["y_true"] is None else "labels"
        for batch in filter(
            None, decoded(RecordSource(records), ReadRequest(self.config, {}, side))
        ):
            self.engine.add(batch)

    def take(self, step):
        if isinstance(step, list):
            self.add(step)
        elif step == "failed checkpoint":
            full = sqlite3.OperationalError("database or disk is full")
            with patch.object(PaneTable, "compact", side_effect=full), suppress(StoreError):
                self.engine.checkpoint()
        else:
            self.engine.checkpoint()
        if step == "aggregate":
            self.engine.aggregate_matches()
        if step == "restart":
            self.store.close()
            self.open()

    def finish(self):
        """Ends every wait that event time has passed."""
        self.labels.end()
        self.engine.checkpoint()
        while self.engine.expire():
            self.engine.checkpoint()
