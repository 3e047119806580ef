"""Folds the matches of a closed window of label time into the panes that the rules read."""

from collections import defaultdict

import numpy as np

from streamkpi.monitor.alert_keys import COVERAGE
from streamkpi.monitor.config import Config
from streamkpi.monitor.join.matching import Join
from streamkpi.monitor.panes import OVERALL, Changes, Pane, PaneKey
from streamkpi.monitor.watch.thresholds import PREDICTED_IN


def fold_labels(config: Config, join: Join, changes: Changes) -> None:
    """Some more of the earliest window's. All else must have been saved."""
    rules = [rule for rule in config.alerts if rule.timeline(config) == "labels"]
    start, verdicts = join.verdicts.earliest, join.verdicts.take(changes)
    rows = join.cohorts.read_rows([verdict.row for verdict in verdicts])
    standing = [at for at, verdict in enumerate(verdicts) if verdict.label is not None]
    join.format.fold_rows(
        [rows[at] for at in standing],
        [verdicts[at].label for at in standing],
        np.full(len(standing), start),
        changes.for_rules,
        config.segments,
    )
    windows: dict[PaneKey, list[float]] = defaultdict(list)
    for field in {rule.by or OVERALL for rule in rules if rule.metric == COVERAGE}:
        values = join.format.values_of(field, rows) if field else [OVERALL] * len(rows)
        for verdict, value in zip(verdicts, values, strict=True):
            if verdict.is_first and value is not None:
                number = join.cohorts.of_row(verdict.row).start // (config.window_length or 1)
                windows[PaneKey(start, field, value)].append(number)
    for key, numbers in windows.items():
        pane = changes.for_rules.setdefault(key, Pane.empty(config, key.field))
        pane.profile(PREDICTED_IN).add_numbers(np.array(numbers, np.float64))
