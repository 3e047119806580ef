"""New baselines for a monitor that may be running in another process, or not at all."""

import time
from collections.abc import Sequence
from contextlib import closing

from streamkpi.config.schema import Config
from streamkpi.engine.engine import Engine
from streamkpi.errors import StoreInUse
from streamkpi.rules.rebaseline import REQUESTS, request_baseline
from streamkpi.store.store import Store

_SECONDS_TO_ANSWER = 30


def rebaseline(config: Config, rules: Sequence[str], since: object) -> bool:
    """False if a running monitor has yet to take it up. The request then waits in the store."""
    with closing(Store(config, writing=False)) as store:
        request = request_baseline(store, rules, since)
    end = time.monotonic() + _SECONDS_TO_ANSWER
    while time.monotonic() < end:
        _answer_unless_running(config)
        with closing(Store(config, writing=False)) as store, store.transaction():
            if request not in store.state.read(REQUESTS):
                return True
    return False


def _answer_unless_running(config: Config) -> None:
    try:
        store = Store(config, writing=True)  # waits a second for the lock
    except StoreInUse:
        return
    with closing(store):
        engine = Engine(store)
        engine.checkpoint()
        while engine.evaluate():
            engine.checkpoint()
