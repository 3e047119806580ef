"""Delta tables. A folder keeps the files of earlier versions, which only its log tells apart."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from streamkpi.errors import MissingExtra, SourceError, storable

_LOG = "_delta_log"


class DeltaTables:
    """The tables that one read of some files has met."""

    def __init__(self) -> None:
        self._tables: dict[Path, tuple[Any, int, set[Path]]] = {}

    def removed(self, paths: Iterable[Path]) -> set[Path]:
        """Those of the real paths that are inside a table, but no part of its latest version."""
        find, live = cache(table_around), cache(self._live_files)
        return {path for path in paths if (root := find(path.parent)) and path not in live(root)}

    def _live_files(self, root: Path) -> set[Path]:
        name = f"the Delta table {storable(str(root))}"
        try:
            from deltalake import DeltaTable
            from deltalake.exceptions import DeltaError, TableNotFoundError
        except ImportError:
            raise MissingExtra(f"Reading {name}", "delta") from None
        try:
            table, version, files = self._tables.get(root) or (DeltaTable(root), -1, set())
            table.update_incremental()
            if table.version() != version:
                _check_features(table, name)
                listed = table.get_add_actions().column("path").to_pylist()
                files = {root / unquote(path) for path in listed}
                if gone := sorted(path for path in files if not path.exists()):
                    raise SourceError(f"{name} lacks its file {storable(str(gone[0]))}")
                self._tables[root] = table, table.version(), files
        except TableNotFoundError:  # its first version is still being written
            return set()
        except (DeltaError, OSError) as error:
            raise SourceError(f"cannot read {name}: {str(error).splitlines()[0]}") from None
        return files


def table_around(folder: Path) -> Path | None:
    return next((x for x in (folder, *folder.parents) if (x / _LOG).is_dir()), None)


def _check_features(table: Any, name: str) -> None:
    """Under these, a file's rows or columns are not the table's."""
    remedy = "Export it as plain Parquet"
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise SourceError(f"{name} has column mapping, which is not supported. {remedy}")
    may_delete = "deletionVectors" in (table.protocol().reader_features or ())
    if may_delete and any(batch.num_rows for batch in table.deletion_vectors()):
        raise SourceError(
            f"{name} has deletion vectors, which are not supported. Run REORG TABLE ... APPLY "
            "(PURGE) on it"
        )
