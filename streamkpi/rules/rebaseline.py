"""A request for new baselines. It goes through the store, so the monitor may be another process."""

import uuid
from collections.abc import Sequence

from streamkpi.errors import ConfigError, check_choice
from streamkpi.query.ranges import range_of
from streamkpi.store.store import Store
from streamkpi.times import now

REQUEST = "request"


def ask_for_baseline(store: Store, rules: Sequence[str], since: object) -> str:
    """Returns the request's name, which leaves the store once it is answered."""
    config = store.config
    for rule in rules:
        if not config.alerts:
            raise ConfigError("rule: the configuration has no [[alerts]]")
        check_choice("rule", rule, [keys.name for keys in config.alerts])
    has_baseline = config.features or config.is_estimated
    if not (rules or has_baseline or any(keys.drift for keys in config.alerts)):
        raise ConfigError("no rule has a baseline: name one whose alerts are to be closed")
    first = None if since is None else range_of(store, since, None)[0]
    if first is not None and first > now():
        raise ConfigError("since: a baseline cannot start in the future")
    name = f"{now()} {uuid.uuid4().hex}"
    store.leave(REQUEST, name, {"rules": list(rules), "since": first})
    return name
