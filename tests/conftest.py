import gc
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


# A test gets each program from outside Python through one of these, directly or not.
EXTERNAL_FIXTURES = {"needs_java", "needs_prometheus", "needs_alertmanager", "browser", "postgres"}


def pytest_configure(config):
    for marker in (
        "external: needs Java, a browser or a server; set from the test's fixtures",
        "slow: takes several seconds, so `make quick` leaves it out",
    ):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if EXTERNAL_FIXTURES.intersection(item.fixturenames):
            item.add_marker("external")


def pytest_collection_finish():
    gc.freeze()  # or each collection of garbage would go through every library and every test


def skip_unless_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def needs_java():
    if missing := missing_tools():
        skip_unless_ci(
            f"Kafka, Spark and Weka need Java 17 and Maven; not found: {', '.join(missing)}"
        )


@pytest.fixture(scope="session")
def broker(needs_java, tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("kafka")) as running:
        yield running


@pytest.fixture(scope="module")
def postgres():
    from support.postgres import Postgres, programs

    if not programs():
        skip_unless_ci("Debian's postgresql is not installed")
    with Postgres() as running:
        yield running


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def needs_alertmanager():
    if not shutil.which("prometheus-alertmanager"):
        skip_unless_ci("Debian's prometheus-alertmanager is not installed")


@pytest.fixture
def needs_prometheus():
    if not (shutil.which("prometheus") and shutil.which("promtool")):
        skip_unless_ci("Debian's prometheus is not installed")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        skip_unless_ci("chromium is not on the PATH")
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
