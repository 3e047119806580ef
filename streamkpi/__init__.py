"""Streaming metrics for models in production."""

from streamkpi.errors import InvalidEvent
from streamkpi.metrics.binary import BinaryMetrics
from streamkpi.metrics.regression import RegressionMetrics
from streamkpi.metrics.tasks import from_bytes

__all__ = ["BinaryMetrics", "InvalidEvent", "RegressionMetrics", "from_bytes"]
