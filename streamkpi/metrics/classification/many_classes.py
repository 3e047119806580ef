"""What the multiclass and the multilabel metrics have in common."""

import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streamkpi.accumulators.classes import ClassAccumulator
from streamkpi.errors import counted, shown, suggestion
from streamkpi.metrics.base import Metrics
from streamkpi.metrics.classification.averages import AVERAGED, AVERAGES, Cells
from streamkpi.metrics.classification.classifier import (
    class_figures,
    class_order,
    lookalike_warning,
)
from streamkpi.metrics.classification.confusion import fbeta_formula
from streamkpi.metrics.envelope import pack_parts, unpack_parts
from streamkpi.metrics.estimate import Estimate
from streamkpi.metrics.inputs import class_reader
from streamkpi.metrics.inputs.class_reader import ClassReader
from streamkpi.metrics.task import NON_NEGATIVE, SHARE, Metric
from streamkpi.metrics.values import SAFE_TO_REMEMBER


def of_cells(formula: Callable[[Cells], float]) -> Callable[[Any], float]:
    return lambda metrics: formula(metrics.cells())


def count_metric(at: int) -> Metric:
    """`at` is the index of the number of events among the kernel's totals."""
    return Metric(
        "count", lambda each: int(each.total(at)), None, NON_NEGATIVE, needs_classes=False
    )


def averaged_metrics(name: str) -> list[Metric]:
    return [
        Metric(f"{name}_{how}", of_cells(partial(average, AVERAGED[name])), "higher", SHARE)
        for how, average in AVERAGES.items()
    ]


class ManyClassMetrics(ClassAccumulator, Metrics):
    def by_class(self) -> dict[str, dict[str, Any]]:
        """Each class against the rest: its support, its metrics, and any bounds."""
        cells = dict(zip(self._seen_names(), self.cells(), strict=True))
        areas = self._areas()
        names = sorted(cells, key=class_order)
        return {name: class_figures(cells[name], areas.get(name, {})) for name in names}

    def fbeta(self, beta: float, *, average: str = "macro") -> float:
        """The F-score in which recall counts `beta` times as much as precision."""
        if average not in AVERAGES:
            raise ValueError(f"unknown average {shown(average)}: {suggestion(average, AVERAGES)}")
        return AVERAGES[average](fbeta_formula(beta), self.cells())

    def _areas(self) -> Mapping[str, Mapping[str, Estimate]]:
        return {}

    def _reader(self, *, as_records: bool = False) -> ClassReader:
        # Records are counted in other accumulators, so the monitor enforces their class limit.
        room = math.inf if as_records else class_reader.MOST_CLASSES - len(self._names)
        return ClassReader(self._ids, room)

    def _class_notes(self) -> list[str]:
        cells = self.cells()
        notes = lookalike_warning(self._seen_names())
        for metrics, never, count in (
            ("Precision is", "predicted", sum(not fp + tp for _, fp, _, tp in cells)),
            (
                "Recall, like ROC AUC and average precision, is",
                "true",
                sum(not fn + tp for _, _, fn, tp in cells),
            ),
        ):
            if count:
                classes = counted(count, "class")
                notes.append(
                    f"{metrics} undefined for {classes} never {never}: averages count it as 0."
                )
        return notes

    def _register_classes(self, reader: ClassReader) -> None:
        for name, raw in reader.raw_labels:
            self._intern(name, raw if isinstance(raw, SAFE_TO_REMEMBER) else None)

    def dump(self) -> tuple[bytes, bytes]:
        totals, rows = self._split_snapshot(self._snapshot())
        # Sorted, so that the bytes do not depend on the order in which classes arrived.
        order = sorted(range(len(rows)), key=self._names.__getitem__)
        names = [self._names[at] for at in order]
        floats = np.concatenate([totals, rows[order].ravel()]).astype("<f8")
        return pack_parts([json.dumps(names).encode(), floats.tobytes()]), self._dump_bins(names)

    def merge_dump(self, sums: bytes, histogram: bytes) -> None:
        header, floats = unpack_parts(sums)
        try:
            names = json.loads(header)
        except RecursionError:
            names = None
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError("the classes are unreadable")
        self._merge_sums(names, np.frombuffer(floats, "<f8").astype(np.float64))
        self._merge_bins(names, histogram)

    def _dump_bins(self, names: list[str]) -> bytes:
        return b""

    def _merge_bins(self, names: list[str], data: bytes) -> None:
        if data:
            raise ValueError("there are bins where none belong")
