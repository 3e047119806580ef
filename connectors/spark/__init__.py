"""Apache Spark: `evaluate` for a DataFrame at rest, and all behind `streamkpi run --spark`."""

from importlib.util import find_spec

from streamkpi.errors import ConfigError

if not (find_spec("pyspark") and find_spec("pandas")):
    raise ConfigError("Spark needs an extra: pip install 'streamkpi[spark]'")

from streamkpi.connectors.spark.frames import evaluate

__all__ = ["evaluate"]
