"""Folds the matches of a closed window of label time into the panes that the rules read."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from streamkpi.config.rules import COVERAGE
from streamkpi.config.schema import Config
from streamkpi.join.matching import Join
from streamkpi.join.pending import Row
from streamkpi.join.rows import RowFormat
from streamkpi.rules.threshold import PREDICTED_IN
from streamkpi.state.panes import OVERALL, Changes, Pane, PaneKey, pane_in


class Match(NamedTuple):
    row: Row
    label: Any  # None takes back an earlier one
    window: int  # of label time
    covers: int | None  # the window of the prediction, if this makes it a labelled one


def fold_labels(config: Config, join: Join, changes: Changes) -> None:
    """Some more of the earliest window's. All else must have been saved."""
    window, verdicts = join.verdicts.earliest, join.verdicts.take(changes)
    rows = join.cohorts.read_rows([verdict.row for verdict in verdicts])
    matches = [
        Match(row, label, window, join.cohorts.of_row(number).start if is_first else None)
        for row, (number, label, is_first) in zip(rows, verdicts, strict=True)
    ]
    fold_matches(config, join.format, matches, changes.for_rules)


def fold_matches(
    config: Config, row_format: RowFormat, matches: list[Match], panes: dict[PaneKey, Pane]
) -> None:
    standing = [match for match in matches if match.label is not None]
    row_format.fold_rows(
        [match.row for match in standing],
        [match.label for match in standing],
        np.array([match.window for match in standing]),
        panes,
        config.segments,
    )
    rules = [rule for rule in config.alerts if rule.timeline(config) == "labels"]
    windows: dict[PaneKey, list[float]] = defaultdict(list)
    for field in {rule.by or OVERALL for rule in rules if rule.metric == COVERAGE}:
        rows = [match.row for match in matches]
        values = row_format.values_of(field, rows) if field else [OVERALL] * len(rows)
        for match, value in zip(matches, values, strict=True):
            if match.covers is not None and value is not None:
                number = match.covers // (config.window_length or 1)
                windows[PaneKey(match.window, field, value)].append(number)
    for key, numbers in windows.items():
        pane = pane_in(panes, key, config, key.field)
        pane.profile(PREDICTED_IN).add_numbers(np.array(numbers, np.float64))
