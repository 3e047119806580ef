"""The metrics of a ranker, such as a recommender or a search engine, by trec_eval's rules."""

from collections.abc import Callable
from typing import Any

import numpy as np

from streamkpi.accumulators.ranking import MEASURES, RankingAccumulator
from streamkpi.errors import counted
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.inputs.arguments import checked_columns, checked_whole, raise_first
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.inputs.class_rows import ClassRows
from streamkpi.metrics.inputs.columns import Floats, Mask, RowErrors, read_weights
from streamkpi.metrics.inputs.items import Items, as_item_column
from streamkpi.metrics.ratios import ratio
from streamkpi.metrics.task import (
    NON_NEGATIVE,
    SHARE,
    Columns,
    Loss,
    Metric,
    Task,
    ValueType,
    register,
)
from streamkpi.metrics.values import read_weight, required

DEFAULT_K, MOST_RANKS = 10, 10**6

_NO_ITEMS = "(none)"


class RankingMetrics(RankingAccumulator, Metrics):
    """Means over ranked lists, each cut at `k`. An item is relevant at a grade of 1 or more.

    >>> metrics = RankingMetrics(k=2)
    >>> metrics.update({"b"}, ["a", "b", "c"])
    >>> metrics.update_many([{"x": 3, "y": 1}, []], [["x", "y"], ["z", "x"]])
    >>> metrics.get("mrr"), metrics.get("precision")
    (0.5, 0.5)
    """

    def __init__(self, k: int = DEFAULT_K) -> None:
        self.settings = {"k": checked_whole("k", k, 1, MOST_RANKS)}
        super().__init__(Items(self.settings["k"]))

    def update_many(self, y_true: Any, y_pred: Any, *, weight: Any = None) -> None:
        """Counts columns of what `update` takes. A matrix has a list of items in each row.

        Raises InvalidEvent, and counts none of them, if any row is invalid.
        """
        given = [(x, as_item_column(x, y)) for x, y in (("y_true", y_true), ("y_pred", y_pred))]
        given += [] if weight is None else [("weight", weight)]
        truths, rankings, *weights = checked_columns(given)
        row_errors: RowErrors = {}
        checked = read_weights(weights[0] if weights else None, row_errors)
        self._add_values(truths, rankings, checked, row_errors)
        raise_first(row_errors)

    def as_output(self, field: str, values: Any, classes: Any = None) -> Any:
        return as_item_column(field, values)

    def _read_weight(self, weight: object) -> float:
        return required("weight", weight, read_weight)

    def _read_role(
        self, role: str, column: Any, reader: ClassReader, errors: RowErrors, optional: bool
    ) -> tuple[Any, Mask | None]:
        if role == "y_true":
            return self._items.truths(column, errors, optional=optional)  # type: ignore[no-any-return]
        return self._items.rankings(column, errors), None

    def details(self) -> dict[str, Any]:
        return {"k": self.settings["k"]}

    def _notes(self) -> list[str]:
        counts, k, notes = self.counts(), self.settings["k"], []
        if count := counts["without_relevant"]:
            notes.append(
                f"There is no relevant item in {counted(count, 'event')}. As in trec_eval, such "
                "an event counts as 0."
            )
        if counts["events"] > count and not self.get("hit_rate"):
            notes.append(
                f"No list has a relevant item among its first {k:,}. Check that y_true and y_pred "
                "name the items alike."
            )
        if count := counts["short"]:
            notes.append(
                f"The list has fewer than k = {k:,} items in {counted(count, 'event')}. Precision "
                "still divides by k."
            )
        if count := counts["repeating"]:
            notes.append(
                f"The list repeats an item in {counted(count, 'event')}. A repeat takes up its "
                "rank, and earns nothing."
            )
        return notes


def _mean_of(measure: str) -> Callable[[RankingMetrics], float]:
    return lambda metrics: ratio(metrics.sums_of(measure)[0], metrics.total_weight())


def _shortfall(name: str, title: str, measure: str, **options: Any) -> Loss:
    """1 less a measure."""
    at, mean = MEASURES.index(measure), _mean_of(measure)

    def per_event(metrics: RankingMetrics, columns: Columns) -> Floats:
        return 1 - metrics.measures_of(columns["y_true"], columns["y_pred"])[:, at]

    return Loss(name, title, per_event, lambda metrics: 1 - mean(metrics), **options)


def _ndcg_losses(metrics: RankingMetrics) -> tuple[Floats, Floats]:
    weights = metrics.weights_by_ndcg()
    return np.linspace(1, 0, len(weights))[weights > 0][::-1], weights[weights > 0][::-1]


def _top_item(columns: Columns) -> tuple[None, ClassRows]:
    """An empty list gets a category that says so."""
    lists = columns["y_pred"]
    tops = np.full(len(lists), -1)
    if (is_filled := lists.is_filled).any():
        tops[is_filled] = lists.codes[lists.starts[is_filled]]
    used, places = np.unique(tops, return_inverse=True)
    names: dict[str, int] = {}
    texts = (lists.names[code] if code >= 0 else _NO_ITEMS for code in used.tolist())
    codes = np.array([names.setdefault(text, len(names)) for text in texts], np.int32)
    return None, ClassRows.single(list(names), codes[places])


register(
    Task(
        name="ranking",
        accumulator=RankingMetrics,
        roles={
            "y_true": ValueType.GRADED_ITEMS,
            "y_pred": ValueType.RANKED_ITEMS,
            "weight": ValueType.NUMBER,
        },
        prediction=_top_item,
        settings=("k",),
        losses=(
            _shortfall(
                "ndcg_loss",
                "mean NDCG loss",
                "ndcg",
                distribution=_ndcg_losses,
                definition="1 less the list's NDCG",
            ),
            _shortfall("no_hit", "share of lists without a hit", "hit_rate", is_zero_one=True),
        ),
        headlines=("ndcg", "map", "mrr", "hit_rate"),
        trends=("ndcg", "hit_rate"),
        groups={"by rank": ["ndcg", "map", "mrr"], "by set": ["precision", "recall", "hit_rate"]},
    ),
    [
        Metric("count", lambda metrics: metrics.counts()["events"], None, NON_NEGATIVE),
        *(Metric(name, _mean_of(name), "higher", SHARE) for name in MEASURES),
    ],
)
