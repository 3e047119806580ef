"""Reads the stores for a fleet's overview, and keeps the figures that are slow to work out."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from streamkpi.errors import StoreError
from streamkpi.outputs.html.fleet import ModelRow, fleet_table, model_row, unreadable_row
from streamkpi.outputs.server.model import ModelRoutes
from streamkpi.query.overview import Digest, digest_of, monitor_status

_SECONDS_FOR_FIGURES = 0.5  # in one request. The models that are left go first in the next
_SECONDS_KEPT = 60


class _KeptDigest(NamedTuple):
    digest: Digest
    version: int | None
    read_at: float


class FleetOverview:
    """States, alerts and lags are always read anew. It is for one request at a time."""

    def __init__(self) -> None:
        self._kept: dict[ModelRoutes, _KeptDigest] = {}

    def table(self, models: Sequence[ModelRoutes]) -> str:
        kept = self._kept = {model: self._kept[model] for model in models if model in self._kept}
        oldest_first = sorted(models, key=lambda x: kept[x].read_at if x in kept else 0)
        deadline = time.monotonic() + _SECONDS_FOR_FIGURES
        return fleet_table([self._row(model, deadline) for model in oldest_first])

    def _row(self, model: ModelRoutes, deadline: float) -> ModelRow:
        kept, now = self._kept.pop(model, None), time.monotonic()
        try:
            with model.store() as store, store.transaction():
                status = monitor_status(store).with_failure(model.failure)
                version = status.health.changed_at
                if (
                    not kept
                    or now - kept.read_at > _SECONDS_KEPT
                    or (kept.version != version and now < deadline)
                ):
                    digest = digest_of(store, model.dashboard.opening_range(store), model.span)
                    kept = _KeptDigest(digest, version, now)
                row = model_row(model.config, status, kept.digest, model.span)
        except StoreError as error:
            return unreadable_row(model.config, model.failure or str(error))
        self._kept[model] = kept
        return row
