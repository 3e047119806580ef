"""The store: panes, checkpoint state and rejected records, changed one transaction at a time."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

from streamkpi.config.schema import Config
from streamkpi.errors import StoreError
from streamkpi.ingest.source import FROM_THE_START
from streamkpi.ingest.validation.rejects import KEPT_REJECTS, Reject
from streamkpi.state.alerts import PAST_ALERTS
from streamkpi.state.baselines import PINS
from streamkpi.state.checkpoint import Delta, MapState
from streamkpi.state.clock import CLOCKS, EXPIRED_BEFORE
from streamkpi.state.panes import PaneKind, PaneSchema
from streamkpi.state.progress import POSITIONS
from streamkpi.state.thresholds import Thresholds
from streamkpi.state.windows import Window
from streamkpi.store import database, format1, schema
from streamkpi.store.blobs import Blobs
from streamkpi.store.custom_metrics import save_definitions
from streamkpi.store.pane_table import PaneTable
from streamkpi.store.parts import parts_of
from streamkpi.store.rollups import RollupTable
from streamkpi.store.settings import (
    check_order_of_fields,
    check_settings,
    save_crosses,
    save_read_settings,
    save_settings,
    threshold_of,
    with_instance,
    with_stored_alignment,
)
from streamkpi.store.state_table import StateTable
from streamkpi.store.thresholds import THRESHOLD_CHANGES, save_threshold, with_stored_threshold
from streamkpi.times import EARLIEST, NO_TIME, format_time

V = TypeVar("V")

# Gives the state to keep of the windows before a time, which retention is about to delete.
BeforeExpiry = Callable[["Store", int], Delta]


class Store:
    """One writer at a time, and any number of readers beside it. Each is for one thread."""

    def __init__(self, config: Config, *, writing: bool) -> None:
        self._path = path = Path(config.state) if config.state else None
        if path and not writing and not path.exists():
            raise StoreError(f"{path} does not exist: no monitor has run with this state yet")
        with ExitStack() as opened, database.store_errors(database.name_of(path)):
            if path and writing:
                opened.enter_context(closing(database.lock(path)))
            self._database = opened.enter_context(closing(database.connect(path, writing=writing)))
            self.transaction = self._database.transaction
            self.state, self.blobs = StateTable(self._database), Blobs(self._database)
            self.config = self._as_stored(config, writing=writing)
            # A reader's configuration may be ahead of the monitor's.
            own = threshold_of(config)
            self.unapplied_threshold = None if own == threshold_of(self.config) else own
            self.schema = PaneSchema(self.config)
            self.windows, self.panes = self.schema.windows, PaneTable(self._database, self.schema)
            if writing:
                self._open_for_writing()
            else:
                self._open_for_reading()
            self.rollups = RollupTable(self._database, self.panes, self.windows)
            self._opened = opened.pop_all()

    def close(self) -> None:
        with database.store_errors(self._database.name):
            self._opened.close()

    def save(self, delta: Delta, expire_before: int, before_expiry: BeforeExpiry) -> None:
        with self.transaction(writing=True):
            self.rollups.discard(delta.discarded)
            self.rollups.add(after=self.panes.save(delta))
            self.blobs.save(delta.blobs)
            self._save_counters(delta)
            self._save_state(delta)
            if expire_before != NO_TIME:
                self._expire(expire_before, before_expiry)
            self.panes.compact()

    def send_to_writer(self, state: MapState[V], values: Mapping[str, V | None]) -> None:
        """For a reader: saves items of state, where the monitor will find them."""
        self._database.rollback()  # the view of a store of format 1 may hold a lock
        with (
            database.store_errors(self._path),
            closing(database.connect(self._path, writing=True)) as connection,
        ):
            type(self.state)(connection).write(state, values)

    def counters(self, span: Window) -> Counter[str]:
        """By outcome, for the windows that start in the span."""
        query = (
            "SELECT outcome, sum(count) FROM counters WHERE start >= ? AND start < ?"
            " GROUP BY outcome"
        )
        return Counter(dict(self._database.execute(query, span)))

    def rejects(self, count: int) -> list[Reject]:
        """The latest rejected records, the oldest of them first."""
        query = "SELECT place, reason, text FROM rejects ORDER BY id DESC LIMIT ?"
        return [Reject._make(row) for row in self._database.execute(query, [count])][::-1]

    @property
    def thresholds(self) -> Thresholds:
        """For the predictions that wait in the label join."""
        with self.transaction():
            return Thresholds.after(self.state.get(THRESHOLD_CHANGES))

    def _as_stored(self, config: Config, *, writing: bool) -> Config:
        with self.transaction():
            if (version := schema.format_of(self._database)) is None:
                return config
            state = format1.Format1State(self._database) if version == 1 else self.state
            config = with_stored_alignment(config, state, self._path if writing else None)
            return config if writing else with_stored_threshold(config, state)

    def _open_for_reading(self) -> None:
        self._database.execute("BEGIN")
        if (version := schema.format_of(self._database)) is None:
            raise StoreError(f"{self._path} is empty: no monitor has run with this state yet")
        if version == 1:  # the transaction stays open, in case a monitor migrates the store
            self.state, self.panes = format1.open_unchanged(self._database, self.schema)
        else:
            self._database.execute("COMMIT")
        check_settings(self.config, self.state, self._database.name)

    def _open_for_writing(self) -> None:
        version, config = schema.format_of(self._database), self.config
        if not (config.state or config.labels):  # it holds little but panes
            self._database.execute(f"PRAGMA page_size = {2**15}")
        for pragma in (
            "journal_mode = WAL",
            "synchronous = FULL",
            "secure_delete = FAST",  # freed pages cost no writes
            f"cache_size = -{(8 if config.labels else 2) << 10}",  # only the join reads much back
            f"journal_size_limit = {64 * 2**20}",
        ):
            self._database.execute(f"PRAGMA {pragma}")
        with self.transaction():
            if version is None:
                schema.create(self._database)
                save_settings(config, self.state)
            # A configuration that does not fit leaves an older store as it is.
            state = format1.Format1State(self._database) if version == 1 else self.state
            check_settings(config, state, self._database.name)
            if version == 1:
                format1.migrate(self._database, self.schema)
            save_threshold(config, self.state, self.panes, self._database.name)
            save_definitions(config, self.state, self.panes)
            check_order_of_fields(config, self.state, self._database.name)
            save_crosses(config, self.state)
            if save_read_settings(config, self.state, self._database.name):
                self._rewind_labels()
            self.config = with_instance(config, self.state)

    def _rewind_labels(self) -> None:
        states: list[MapState[Any]] = [
            POSITIONS["labels"],
            CLOCKS["labels"],
            CLOCKS["accepted labels"],
        ]
        for state in states:
            self.state.write(state, dict.fromkeys(self.state.read(state)))
        self.state.write(POSITIONS["labels"], {FROM_THE_START: True})
        self._database.execute("DELETE FROM counters WHERE outcome = 'rejected label'")

    def _save_state(self, delta: Delta) -> None:
        for state, values in delta.state.items():
            self.state.write(state, values)
        if PINS in delta.state:
            used = {pin.id for pin in self.state.read(PINS).values()}
            added = {
                name: (part for item in panes.items() for part in parts_of(0, *item))
                for name, panes in delta.baselines.items()
            }
            self.panes.save_baselines(added, used)

    def _save_counters(self, delta: Delta) -> None:
        self._database.executemany(
            "INSERT INTO counters VALUES (?, ?, ?)"
            " ON CONFLICT (start, outcome) DO UPDATE SET count = count + excluded.count",
            [(*key, count) for key, count in delta.counters.items() if count],
        )
        if delta.rejects:
            self._database.executemany("INSERT INTO rejects VALUES (NULL, ?, ?, ?)", delta.rejects)
            self._database.execute(
                "DELETE FROM rejects WHERE id <= (SELECT max(id) FROM rejects) - ?", [KEPT_REJECTS]
            )

    def _expire(self, before: int, before_expiry: BeforeExpiry) -> None:
        if self.panes.first_start(Window(NO_TIME, before), list(PaneKind)) is not None:
            kept = before_expiry(self, before)
            kept.set(EXPIRED_BEFORE, max(before, self.state.get(EXPIRED_BEFORE)))
            self._save_state(kept)
            self.panes.expire(before)
            self.rollups.expire(before)
        self._database.execute("DELETE FROM counters WHERE start < ?", [before])
        self.state.delete_before(PAST_ALERTS, format_time(max(before, EARLIEST)))
