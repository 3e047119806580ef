import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("support")

from broker import Broker, missing_tools  # noqa: E402
from support.alerts import Receiver  # noqa: E402
from support.browser import open_browser  # noqa: E402

# The tests start hundreds of commands. Each is spared a compilation and a pool of threads.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", "100")),
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def give_up(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def needs_java():
    if missing := missing_tools():
        give_up(f"Kafka, Spark and Weka need Java 17 and Maven; not found: {', '.join(missing)}")


@pytest.fixture(scope="session")
def broker(needs_java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def needs_alertmanager():
    if not shutil.which("prometheus-alertmanager"):
        give_up("Debian's prometheus-alertmanager is not installed")


@pytest.fixture
def needs_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        give_up("Debian's prometheus is not installed")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        give_up("chromium is not on the PATH")
    with open_browser(chromium) as running:
        yield running


@pytest.fixture(params=["kafka-python", "confluent-kafka"])
def client(request):
    return request.param


@pytest.fixture
def topic(broker):
    return broker.new_topic("predictions", 4)


@pytest.fixture
def label_topic(broker):
    return broker.new_topic("labels", 3)
