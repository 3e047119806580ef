"""Looks into a store from outside, as `streamkpi query` and an SQLite shell would."""

import sqlite3
from contextlib import closing

from streamkpi import StoreError
from streamkpi.api.reports import query_store
from streamkpi.config.loading import read_toml
from streamkpi.config.validation import make_config, with_window


def stored(toml=None, **keys):
    config = with_window(make_config(read_toml(toml) if toml else keys))
    return query_store(config, None, None).to_dict()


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
