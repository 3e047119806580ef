import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from broker import Broker, missing_tools

pytest.register_assert_rewrite("support")

from support.alerts import Receiver  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    if missing := missing_tools():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"the Kafka broker needs Java 17 and Maven; not found: {', '.join(missing)}")
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def needs_alertmanager():
    if not shutil.which("prometheus-alertmanager"):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Debian's prometheus-alertmanager is not installed")


@pytest.fixture
def topic(broker):
    return broker.new_topic("predictions", 4)


@pytest.fixture
def label_topic(broker):
    return broker.new_topic("labels", 3)
