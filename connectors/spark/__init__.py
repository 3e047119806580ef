"""Apache Spark: `evaluate` for a static DataFrame, and streaming for `streamkpi run --spark`."""

from importlib.util import find_spec

from streamkpi.errors import MissingExtra

if not (find_spec("pyspark") and find_spec("pandas")):
    raise MissingExtra("Spark", "spark")

from streamkpi.connectors.spark.frames import evaluate

__all__ = ["evaluate"]
