"""The files that a path stands for: itself, a glob's matches, or the data in a folder."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

_DATA = re.compile(
    r"(?i)([^.]+|.*\.(csv|tsv|tab|json|jsonl|ndjson|log|out|txt|parquet|pq|xls[xmb]?|ods)([._-][-0-9]+)?)"
    r"(\.(gz|zst))?"
)
_ABOUT = re.compile(r"(?i)(readme|license|manifest)(\..*)?")


def files_at(pattern: str) -> list[str]:
    """A file's exact name wins over its meaning as a glob."""
    if Path(pattern).is_dir():
        return [name for name in files_in(pattern) if is_data(name)]
    exists = os.path.exists(pattern)  # noqa: PTH110
    return [pattern] if exists else sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207


def files_in(folder: str) -> Iterator[str]:
    """At any depth, without what writers keep for themselves, such as _SUCCESS and .crc files."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(x for x in folders if "=" in x or not x.startswith((".", "_")))
        shown = sorted(x for x in names if not x.startswith((".", "_", "~$")))
        yield from (os.path.join(parent, name) for name in shown)  # noqa: PTH118


def is_data(path: str) -> bool:
    name = Path(path).name
    return bool(_DATA.fullmatch(name)) and not _ABOUT.fullmatch(name)
