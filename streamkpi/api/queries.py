"""Reads a monitor's store, whether the monitor runs or not."""

from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from streamkpi.config.schema import Config
from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.outputs.report import Report
from streamkpi.query.explanation import explain_range
from streamkpi.query.ranges import slice_of
from streamkpi.state.windows import ALL_TIME
from streamkpi.store.store import Store

if TYPE_CHECKING:
    from streamkpi.outputs.explanation import Explanation


def query_store(
    config: Config,
    since: object,
    until: object,
    where: object = None,
    window: object = None,
    *,
    for_frames: bool = True,
    for_page: bool = False,
    most_windows: int | None = None,
) -> Report:
    with closing(Store(config, writing=False)) as store:
        return Report(
            store,
            since,
            until,
            where,
            window,
            for_frames=for_frames,
            for_page=for_page,
            most_windows=most_windows,
            explainer=partial(explain_store, config),
        )


def explain_store(
    config: Config,
    since: object,
    until: object,
    against: object,
    where: object = None,
    metric: str | None = None,
) -> "Explanation":
    with closing(Store(config, writing=False)) as store:
        return explanation_of(store, since, until, against, where, metric)


def explanation_of(
    store: Store, since: object, until: object, against: object, where: object, metric: str | None
) -> "Explanation":
    from streamkpi.outputs.explanation import Explanation  # rich is slow to import

    which = slice_of(store.config, where)
    figures = explain_range(store, since, until, against, which, metric)
    return Explanation(figures, store.config.shown_zone)


def query_rejects(config: Config, count: int) -> tuple[list[Reject], int]:
    """The latest records that were rejected, and how many there are in all."""
    with closing(Store(config, writing=False)) as store, store.transaction():
        latest = store.rejects(min(count, KEPT_REJECTS))
        return latest, store.counters(ALL_TIME)["rejected"]
