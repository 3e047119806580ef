"""Looks into a store from outside, as `streamkpi query` and an SQLite shell would."""

import sqlite3
from contextlib import closing

from streamkpi import StoreError
from streamkpi.api.queries import query_rejects, query_store
from streamkpi.config.loading import read_toml
from streamkpi.config.validation import make_config, with_window
from streamkpi.state.progress import POSITIONS
from streamkpi.store import database
from streamkpi.store.store import Store


def config_of(toml=None, **keys):
    return with_window(make_config(read_toml(toml) if toml else keys))


def opened(config=None, **keys):
    return closing(Store(config or config_of(**keys), writing=False))


def stored(toml=None, **keys):
    return query_store(config_of(toml, **keys), None, None).to_dict()


def rejects(config):
    """The place, the reason and the text of each."""
    return query_rejects(config, 10**6)[0]


def positions(config):
    """By partition, of the predictions and the labels."""
    with opened(config) as store:
        return {
            name: at for side in POSITIONS.values() for name, at in store.state.read(side).items()
        }


def connections(monkeypatch):
    """A list that gets every connection to a store from now on, for a test to interfere with."""
    found, connect = [], database.connect

    def noted(*arguments, **options):
        found.append(connect(*arguments, **options))
        return found[-1]

    monkeypatch.setattr(database, "connect", noted)
    return found


def stored_count(toml=None, **keys):
    try:
        return stored(toml, **keys)["events"]["read"]
    except StoreError:
        return 0


def fates(result):
    """The count, and the events that are not 0."""
    events = {"count": result["metrics"]["count"]} | result["events"]
    return {fate: count for fate, count in events.items() if count}


def sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()
