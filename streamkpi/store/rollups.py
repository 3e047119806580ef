"""Hourly and daily merges of the counted panes, so that a long range reads few parts.

A built rollup always equals the merge of the windows that start in its period. The transaction that
changes one of them either appends the same parts to the rollup, or drops it. Readers take the next
finer level wherever a rollup is not built, so results never depend on which are.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from streamkpi.state.components import ScoreDistribution
from streamkpi.state.panes import COUNTED, CUSTOM, DISTRIBUTIONS, METRICS, PaneKind
from streamkpi.state.windows import OVERALL, Window, Windowing
from streamkpi.store.database import Database, placeholders
from streamkpi.store.pane_table import PART_COLUMNS, PaneTable, Selection, condition, of_kinds
from streamkpi.store.parts import Part, segment_key
from streamkpi.times import DAY, HOUR

_LENGTHS = (HOUR, DAY)  # each is a multiple of the one before
_FEWEST_WINDOWS = 4  # in a period, for its rollup to be worth the room

# What a summary needs: every slice's metrics, and these of the overall pane. A comparison is left
# out because each window is one term of its test.
_OF_OVERALL = (ScoreDistribution.TYPE, DISTRIBUTIONS)
_IS_ROLLED_UP = (
    f"{of_kinds(COUNTED)} AND (component IN ('{METRICS}', '{CUSTOM}')"
    f" OR segment = '{segment_key(())}' AND component IN ({', '.join(map(repr, _OF_OVERALL))}))"
)
# The time to read a part, in bytes: each also has a fixed cost.
_COST = "(length(data) + 3000)"
_PERIOD = "start - (start % :length + :length) % :length"
_ONE_ROLLUP = "length = :length AND period = :period"


class Rollup(NamedTuple):
    length: int
    period: int  # its start

    @property
    def span(self) -> Window:
        return Window(self.period, self.period + self.length)


class RollupTable:
    def __init__(self, database: Database, panes: PaneTable, windows: Windowing) -> None:
        self._database, self._panes = database, panes
        shortest = _FEWEST_WINDOWS * windows.length
        self.lengths = [] if windows.is_global else [x for x in _LENGTHS if x >= shortest]

    def parts(self, span: Window, selection: Selection, groups: Windowing) -> Iterator[Part]:
        """The parts of the windows that start in the span, by group.

        A rollup stands in for its windows where all of them are in the span and in one group.
        """
        wanted, arguments = condition(selection)
        query = (
            f"SELECT {PART_COLUMNS} FROM rollup_parts WHERE length = ? AND period >= ?"
            f" AND period < ? AND {wanted} ORDER BY period"
        )
        fitting = [x for x in self.lengths if groups.is_global or x <= groups.length]
        for length, piece in self._cover(span, fitting if _is_kept(selection) else [], groups):
            if length:
                yield from map(
                    Part._make, self._database.execute(query, [length, *piece, *arguments])
                )
            else:
                yield from self._panes.parts(piece, selection)

    def discard(self, starts: Collection[int]) -> None:
        """Call it before these windows' provisional panes are deleted."""
        changed = (x for x in starts if self._has_provisional_panes(x))
        self._drop({Rollup(length, x - x % length) for x in changed for length in self.lengths})

    def add(self, after: int) -> None:
        """Takes in the windows' parts that were appended after the one with this row id."""
        new = f"FROM pane_parts NOT INDEXED WHERE rowid > :after AND {_IS_ROLLED_UP}"
        for length in self.lengths:
            arguments = {"length": length, "after": after}
            self._database.execute(
                f"INSERT INTO rollups SELECT :length, {_PERIOD}, NULL, sum({_COST}) {new}"
                " GROUP BY 2 ON CONFLICT (length, period) DO UPDATE"
                " SET delta_cost = delta_cost + excluded.delta_cost",
                arguments,
            )
            # By then the windows are about as quick to read, and a checkpoint need not write twice.
            self._drop([x for x, _ in self._to_build("delta_cost > 4 * base_cost")])
            self._database.execute(
                f"INSERT INTO rollup_parts SELECT :length, {_PERIOD}, {PART_COLUMNS} {new}"
                " AND (SELECT base_cost FROM rollups"
                f" WHERE length = :length AND period = {_PERIOD}) NOTNULL",
                arguments,
            )

    def expire(self, before: int) -> None:
        """A period that keeps some of its windows stays listed, but is no longer built."""
        self._database.execute("DELETE FROM rollups WHERE period + length <= ?", [before])
        self._database.execute("UPDATE rollups SET base_cost = NULL WHERE period < ?", [before])
        self._database.execute(
            f"DELETE FROM rollup_parts WHERE length IN ({placeholders(len(self.lengths))})"
            " AND period < ?",
            [*self.lengths, before],
        )

    def due(self, span: Window) -> dict[Rollup, bool]:
        """Those inside the span that `build` would make quicker to read, and whether each is built.

        The latest come first, but a day follows its hours.
        """
        found = self._to_build("period >= ? AND period + length <= ?", span)
        return dict(sorted(found, key=lambda x: (-(x[0].period // DAY), x[0])))

    def build(self, rollup: Rollup) -> None:
        """Merges its parts, or else those of the level below. Call it inside a transaction."""
        own = {**rollup._asdict(), "end": rollup.span.end, "finer": self.lengths[0]}
        execute, slices = self._database.execute, "segment, value, component"
        if self._are_built(rollup.length, rollup.span):
            source = f"rollup_parts WHERE {_ONE_ROLLUP}"
        elif self._are_built(self.lengths[0], rollup.span):
            source = "rollup_parts WHERE length = :finer AND period >= :period AND period < :end"
        else:
            source = f"pane_parts WHERE start >= :period AND start < :end AND {_IS_ROLLED_UP}"
        # One component at a time, as a merged one takes far more memory than its bytes.
        parts = map(
            Part._make, execute(f"SELECT {PART_COLUMNS} FROM {source} ORDER BY {slices}", own)
        )
        runs = (list(run) for _, run in groupby(parts, attrgetter("segment", "value", "component")))
        merged = list(self._panes.compacted(runs, rollup.period))
        self._drop([rollup])
        self._database.executemany(
            f"INSERT INTO rollup_parts VALUES ({placeholders(9)})",
            ((*rollup, *part) for part in merged),
        )
        execute(
            f"UPDATE rollups SET delta_cost = 0, base_cost = (SELECT total({_COST})"
            f" FROM rollup_parts WHERE {_ONE_ROLLUP}) WHERE {_ONE_ROLLUP}",
            own,
        )

    def _cover(
        self, span: Window, lengths: Sequence[int], groups: Windowing
    ) -> Iterator[tuple[int | None, Window]]:
        """Cuts the span into runs of rollups of one length, and with None, runs of windows."""
        if not lengths:
            yield None, span
            return
        *finer, length = lengths
        built = self._database.execute(
            "SELECT period FROM rollups WHERE length = ? AND period >= ? AND period < ?"
            " AND base_cost NOTNULL ORDER BY period",
            [length, *span],
        )
        runs: list[Window] = []
        for (start,) in built:
            end = start + length
            if end <= span.end and groups.start_of(start) == groups.start_of(end - 1):
                runs.append(
                    Window(runs.pop().start if runs and runs[-1].end == start else start, end)
                )
        at = span.start
        for run in runs:
            yield from self._cover(Window(at, run.start), finer, groups)
            yield length, run
            at = run.end
        yield from self._cover(Window(at, span.end), finer, groups)

    def _to_build(self, test: str, arguments: Sequence[int] = ()) -> list[tuple[Rollup, bool]]:
        rows = self._database.execute(
            "SELECT length, period, base_cost NOTNULL FROM rollups INDEXED BY to_build"
            f" WHERE 2 * delta_cost > coalesce(base_cost, -1) AND {test}",
            arguments,
        )
        return [(Rollup(length, period), bool(is_built)) for length, period, is_built in rows]

    def _are_built(self, length: int, span: Window) -> bool:
        """Every period that has a window is listed, so none can be overlooked."""
        query = (
            "SELECT min(base_cost NOTNULL) FROM rollups"
            " WHERE length = ? AND period >= ? AND period < ?"
        )
        return bool(self._database.execute(query, [length, *span]).fetchone()[0])

    def _has_provisional_panes(self, start: int) -> bool:
        return self._panes.first_start(Window(start, start + 1), [PaneKind.PROVISIONAL]) is not None

    def _drop(self, rollups: Collection[Rollup]) -> None:
        for statement in ("DELETE FROM rollup_parts", "UPDATE rollups SET base_cost = NULL"):
            self._database.executemany(f"{statement} WHERE length = ? AND period = ?", rollups)


def _is_kept(selection: Selection) -> bool:
    is_overall = set(selection.segments) <= {OVERALL.fields}
    kept = {METRICS, CUSTOM, *(_OF_OVERALL if is_overall else ())}
    return set(selection.kinds) == set(COUNTED) and set(selection.components) <= kept
