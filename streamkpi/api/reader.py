"""`MonitorReader`: a monitor's figures, for a notebook or a script beside it."""

import os
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

from streamkpi.api.queries import explain_store, query_store
from streamkpi.config.loading import monitor_config
from streamkpi.outputs.report import Report

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation


class MonitorReader:
    """Reads the store of the monitor that a TOML file describes, as of its last checkpoint.

    It takes no lock and no port, and holds nothing open between calls.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.config = monitor_config(path)

    def query(
        self,
        since: object = None,
        until: object = None,
        *,
        where: Mapping[str, object] | None = None,
        window: str | timedelta | None = None,
    ) -> Report:
        """As `Monitor.query`."""
        return query_store(self.config, since, until, where, window)

    def explain(
        self,
        since: object = "24h",
        until: object = None,
        *,
        against: object = None,
        where: Mapping[str, object] | None = None,
        metric: str | None = None,
    ) -> "Explanation":
        """As `Monitor.explain`."""
        return explain_store(self.config, since, until, against, where, metric)
