"""The healthy models that `streamkpi demo --serve` shows beside the one that breaks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from msgspec.structs import replace
from river import datasets, linear_model, naive_bayes, preprocessing

from streamkpi.api.monitor import Monitor
from streamkpi.config.serve import ServeConfig
from streamkpi.outputs.server.access import validated
from streamkpi.outputs.server.process import ServerProcess

_ROWS_PER_HOUR = 600
_RULES = [{"name": "quality", "drift": "loss", "baseline": "6h"}]


class Companions:
    """Each is trained on half of its data set. The other half is drawn from, again and again."""

    def __init__(self, stack: ExitStack) -> None:
        scaled, self._random = preprocessing.StandardScaler, np.random.default_rng(0)
        models = (
            (
                "phishing",
                "binary",
                datasets.Phishing(),
                scaled() | linear_model.LogisticRegression(),
            ),
            ("image-regions", "multiclass", datasets.ImageSegments(), naive_bayes.GaussianNB()),
            (
                "polls",
                "regression",
                datasets.TrumpApproval(),
                scaled() | linear_model.LinearRegression(intercept_lr=0.1),
            ),
        )
        self.monitors: list[Monitor] = []
        self._records: list[list[dict[str, Any]]] = []
        for name, task, data, model in models:
            self._records.append(self._held_out(list(data), model, task))
            monitor = Monitor(name=name, task=task, window="5m", alerts=_RULES)
            self.monitors.append(stack.enter_context(monitor))

    def predict(self, start: datetime, span: timedelta) -> None:
        count = round(_ROWS_PER_HOUR * (span / timedelta(hours=1)))
        for monitor, records in zip(self.monitors, self._records, strict=True):
            for at, row in enumerate(self._random.integers(len(records), size=count).tolist()):
                monitor.update(records[row] | {"timestamp": start + span * at / count})

    def _held_out(self, rows: list[Any], model: Any, task: str) -> list[dict[str, Any]]:
        rows = [rows[at] for at in self._random.permutation(len(rows))]
        for features, label in rows[::2]:
            model.learn_one(features, label)
        if task == "binary":
            return [
                {"y_true": y, "y_score": model.predict_proba_one(x)[True]} for x, y in rows[1::2]
            ]
        return [{"y_true": y, "y_pred": model.predict_one(x)} for x, y in rows[1::2]]


@contextmanager
def served_fleet(main: Monitor, keys: dict[str, Any]) -> Iterator[tuple[Companions, str]]:
    """With the address of their server."""
    serve = validated(ServeConfig(**keys))
    with ExitStack() as stack:
        companions = Companions(stack)
        configs = [replace(each.config, serve=serve) for each in (main, *companions.monitors)]
        stack.callback((server := ServerProcess(configs, serve)).stop)
        yield companions, server.url
