"""A request for new baselines. It goes through the store, so the monitor may be another process."""

import uuid
from collections.abc import Sequence

import msgspec

from streamkpi.errors import ConfigError, check_choice
from streamkpi.query.ranges import range_of
from streamkpi.state.checkpoint import MapState
from streamkpi.store.store import Store
from streamkpi.times import now


class RebaselineRequest(msgspec.Struct):
    rules: list[str]  # empty for every drift rule
    since: int | None  # None to learn from the present on


REQUESTS: MapState[RebaselineRequest] = MapState("request", RebaselineRequest)


def request_baseline(store: Store, rules: Sequence[str], since: object) -> str:
    """Returns the request's name, which leaves the store once it is answered."""
    config = store.config
    for rule in rules:
        if not config.alerts:
            raise ConfigError("rule: the configuration has no [[alerts]]")
        check_choice("rule", rule, [each.name for each in config.alerts])
    has_baseline = config.features or store.schema.has_estimates
    if not (rules or has_baseline or any(each.has_baseline for each in config.alerts)):
        raise ConfigError("no rule has a baseline: name one whose alerts are to be closed")
    first = None if since is None else range_of(store, since, None).start
    if first is not None and first > now():
        raise ConfigError("since: a baseline cannot start in the future")
    name = f"{now()} {uuid.uuid4().hex}"
    store.send_to_writer(REQUESTS, {name: RebaselineRequest(list(rules), first)})
    return name
