"""The tables of a store."""

from streamkpi.errors import StoreError
from streamkpi.store.database import Database

FORMAT = 2

_APPLICATION_ID = int.from_bytes(b"SKPI")
_PART = "segment TEXT, value TEXT, component TEXT, version INTEGER, crc INTEGER, data BLOB"
_BLOBS = (
    "digests",  # to tell repeats by
    # The label join's pending windows, in join/pending.py.
    "join_windows",
    "join_keys",
    "join_rows",
    "join_labels",
    "join_replaced",
    "join_matches",
    "join_corrections",
    # Its match log.
    "join_log",
    "join_amendments",
)
BLOB_TABLES = (*_BLOBS, "join_classes")
_TABLES = (
    # Checkpoint state as JSON: settings, positions, clocks, rules, alerts and the outbox.
    "TABLE state (kind TEXT, name TEXT, value TEXT, crc INTEGER, PRIMARY KEY (kind, name))"
    " WITHOUT ROWID",
    # Each component of a pane is the merge of its parts: a base, and the deltas appended since.
    "TABLE components (kind INTEGER, start INTEGER, segment TEXT, value TEXT, component TEXT,"
    " base_size INTEGER, delta_size INTEGER,"
    " PRIMARY KEY (start, segment, value, component, kind)) WITHOUT ROWID",
    "INDEX to_compact ON components (start) WHERE delta_size > base_size",
    "INDEX fragmented ON components (start) WHERE base_size < 16 * delta_size",
    f"TABLE pane_parts (kind INTEGER, start INTEGER, {_PART})",
    "INDEX by_component ON pane_parts (start, segment, value, component)",
    "INDEX windows ON components (start, kind) WHERE segment = '[]' AND component = 'metrics'",
    # Each hour and day that has a window. Its rollup is built unless `base_cost` is NULL.
    "TABLE rollups (length INTEGER, period INTEGER, base_cost INTEGER, delta_cost INTEGER,"
    " PRIMARY KEY (length, period)) WITHOUT ROWID",
    "INDEX to_build ON rollups (period) WHERE 2 * delta_cost > coalesce(base_cost, -1)",
    f"TABLE rollup_parts (length INTEGER, period INTEGER, start INTEGER, {_PART})",
    "INDEX by_rollup ON rollup_parts (length, period, segment, value, component)",
    f"TABLE baseline_parts (baseline TEXT, start INTEGER, {_PART})",
    "INDEX by_baseline ON baseline_parts (baseline, segment, value, component)",
    "TABLE counters (start INTEGER, outcome TEXT, count INTEGER, PRIMARY KEY (start, outcome))"
    " WITHOUT ROWID",
    "TABLE rejects (id INTEGER PRIMARY KEY, place TEXT, reason TEXT, text TEXT)",
    *(f"TABLE {table} (key INTEGER PRIMARY KEY, crc INTEGER, value BLOB)" for table in _BLOBS),
    "TABLE join_classes (key BLOB PRIMARY KEY, crc INTEGER, value BLOB) WITHOUT ROWID",
)


def format_of(database: Database) -> int | None:
    """None for an empty database. Refuses one that holds anything but a store that we read."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not tables:
        return None
    if application != _APPLICATION_ID:
        raise StoreError(f"{database.name} is a database, but not a streamkpi store")
    check_format(database.name, version)
    return int(version)


def check_format(name: object, version: int) -> None:
    if not 1 <= version <= FORMAT:
        raise StoreError(
            f"{name} is in format {version}, and this streamkpi reads up to format {FORMAT}: "
            "upgrade it"
        )


def create(database: Database) -> None:
    """Adds the tables that the database lacks."""
    for table in _TABLES:
        database.execute("CREATE " + table.replace(" ", " IF NOT EXISTS ", 1))
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute(f"PRAGMA user_version = {FORMAT}")
