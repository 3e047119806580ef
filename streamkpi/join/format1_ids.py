"""A store of format 1 keeps the ids true and false as 1 and 0. Those that wait must still match."""

from streamkpi.ingest.parsing.ids import Ids
from streamkpi.join.index import Index
from streamkpi.join.pending import PendingWindows
from streamkpi.state.checkpoint import Delta, MapState, StateReader, ValueState
from streamkpi.times import NO_TIME

# The latest window that was pending when the store was first opened as format 2.
_LAST_WINDOW = ValueState[int | None](MapState("format 1 ids", int), "last window", None)


class Format1Ids:
    def __init__(
        self, index: Index, pending: PendingWindows, state: StateReader, delta: Delta
    ) -> None:
        self._index, self._pending = index, pending
        if (last := state.get(_LAST_WINDOW)) is None:
            delta.set(_LAST_WINDOW, last := max(pending.by_start, default=NO_TIME))
        self._last = last

    def as_stored(self, ids: Ids) -> Ids:
        """The ids, with the older form of each that has waited since then."""
        if self._last < min(self._pending.by_start, default=self._last + 1):
            return ids
        older = {text: old for text in ids.texts() if (old := _as_digits(text)) != text}
        entries = self._index.edit(Ids.of(list(older.values())).keys())
        for text, entry in zip(list(older), entries, strict=True):
            rows = [*entry.rows, *([] if entry.marker is None else [entry.marker])]
            if all(self._pending.of_row(row).start > self._last for row in rows):
                del older[text]
        return Ids.of([older.get(text, text) for text in ids.texts()])


def _as_digits(text: str) -> str:
    """An id of several fields has each in quotes."""
    text = text.replace("'true'", "'1'").replace("'false'", "'0'")
    return {"true": "1", "false": "0"}.get(text, text)
