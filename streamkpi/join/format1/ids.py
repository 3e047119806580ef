"""A store of format 1 keeps the ids true and false as 1 and 0. Those that wait must still match."""

from itertools import compress

from streamkpi.ingest.parsing.ids import Ids
from streamkpi.join.matching import Matcher
from streamkpi.join.pending import PendingWindows
from streamkpi.state.checkpoint import MapState, StateReader, ValueState
from streamkpi.times import NO_TIME

# The latest window that was pending when the store was migrated.
LAST_WINDOW = ValueState(MapState[int]("format 1 ids", int), "last window", NO_TIME)


class Format1Ids:
    def __init__(self, matcher: Matcher, pending: PendingWindows, state: StateReader) -> None:
        self._matcher, self._pending, self._last = matcher, pending, state.get(LAST_WINDOW)

    def as_stored(self, ids: Ids) -> Ids:
        """The ids, with the older form of each that has waited since then."""
        if self._last == NO_TIME or all(start > self._last for start in self._pending.by_start):
            return ids
        if not _has_words(ids):
            return ids
        texts = ids.texts()
        older = {text: old for text in texts if (old := _as_digits(text)) != text}
        waits = self._matcher.waits_since(Ids.of(list(older.values())).keys(), self._last)
        older = dict(compress(older.items(), waits))
        return Ids.of([older.get(text, text) for text in texts])


def in_format_1(ids: Ids) -> Ids:
    return Ids.of(list(map(_as_digits, ids.texts()))) if _has_words(ids) else ids


def _has_words(ids: Ids) -> bool:
    return b"true" in (data := ids.data.tobytes()) or b"false" in data


def _as_digits(text: str) -> str:
    """An id of several fields has each in quotes."""
    text = text.replace("'true'", "'1'").replace("'false'", "'0'")
    return {"true": "1", "false": "0"}.get(text, text)
