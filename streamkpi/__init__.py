"""Streaming metrics for models in production."""

import importlib
from typing import TYPE_CHECKING

from streamkpi.errors import ConfigError, InvalidEvent, SourceError, StoreError
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.multiclass import MulticlassMetrics
from streamkpi.metrics.multilabel import MultilabelMetrics
from streamkpi.metrics.quantile import QuantileMetrics
from streamkpi.metrics.ranking import RankingMetrics
from streamkpi.metrics.recent import Recent
from streamkpi.metrics.regression import RegressionMetrics

__all__ = [
    "BinaryMetrics",
    "Comparison",
    "ConfigError",
    "DriftDetector",
    "Explanation",
    "InvalidEvent",
    "Monitor",
    "MonitorReader",
    "MulticlassMetrics",
    "MultilabelMetrics",
    "QuantileMetrics",
    "RankingMetrics",
    "Recent",
    "RegressionMetrics",
    "Report",
    "SourceError",
    "Splits",
    "StoreError",
    "from_bytes",
    "report",
]

if TYPE_CHECKING:
    from streamkpi.alerts.detector import DriftDetector
    from streamkpi.analysis.comparison import Comparison
    from streamkpi.analysis.deserialization import from_bytes
    from streamkpi.analysis.splits import Splits
    from streamkpi.api.monitor import Monitor
    from streamkpi.api.reader import MonitorReader
    from streamkpi.api.reports import report
    from streamkpi.outputs.explanation import Explanation
    from streamkpi.outputs.report import Report
else:
    # These load on first use, so that the accumulators cost no more than NumPy to import.
    _LAZY_MODULES = {
        "Comparison": "analysis.comparison",
        "from_bytes": "analysis.deserialization",
        "Splits": "analysis.splits",
        "DriftDetector": "alerts.detector",
        "Explanation": "outputs.explanation",
        "Monitor": "api.monitor",
        "MonitorReader": "api.reader",
        "report": "api.reports",
        "Report": "outputs.report",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY_MODULES:
            raise AttributeError(f"module 'streamkpi' has no attribute {name!r}")
        return getattr(importlib.import_module(f"streamkpi.{_LAZY_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
