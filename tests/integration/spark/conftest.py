import pytest

from streamkpi.connectors.spark.session import started
from support.spark import MASTER, spark_options


@pytest.fixture(scope="package")
def spark(needs_java):
    """Two executors, each in a process of its own. A monitor in this process uses them."""
    with started(MASTER, "tests", spark_options(), kafka=True) as session:
        yield session
