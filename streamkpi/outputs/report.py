"""The result of `report` and `Monitor.query`."""

import copy
import json
from typing import Any

from streamkpi.monitor.summary import Summary


class Report:
    """Metrics overall, by window and by segment. `print` shows them as tables."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary

    def to_dict(self) -> dict[str, Any]:
        """What the commands print as JSON. An undefined metric is None."""
        return copy.deepcopy(self._summary)

    def _to_json(self) -> str:
        return json.dumps(self._summary, indent=2, allow_nan=False)

    def __str__(self) -> str:
        from streamkpi.outputs.text import as_text  # rich is slow to import

        return as_text(self._summary)

    __repr__ = __str__
