"""`streamkpi run`: other threads read, while the main one shows progress and takes signals."""

import logging
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamkpi.cli.flags import Text, Tomls, option
from streamkpi.cli.signals import Supervisor
from streamkpi.errors import ConfigError, SourceError, counted

if TYPE_CHECKING:
    from streamkpi.api.fleet.fleet import Fleet
    from streamkpi.api.monitor import Monitor
    from streamkpi.config.schema import Config

log = logging.getLogger("streamkpi")


def run(
    paths: Tomls,
    until_end: Annotated[
        bool,
        typer.Option("--until-end", help="Stop after reading everything that the sources hold."),
    ] = False,
    accept_gap: Annotated[
        bool,
        typer.Option(
            "--accept-gap", help="Continue although some records were lost, and record that gap."
        ),
    ] = False,
    spark: Annotated[
        Text,
        option("MASTER", "Run on this Spark master, such as local[*], yarn or spark://HOST:PORT."),
    ] = None,
) -> None:
    """Monitor topics, files or databases until stopped.

    After a restart, it continues where it stopped. SIGHUP reloads the configuration files.
    """
    supervisor = Supervisor(reloads=spark is None)
    from streamkpi.api.fleet.fleet import Fleet
    from streamkpi.cli.terminal import start_logging

    start_logging(timed=True)
    if spark is not None:
        if len(paths) > 1 or paths[0].is_dir():
            raise ConfigError("--spark: runs one model, so give one TOML file")
        _run_on_spark(paths[0], spark, supervisor, until_end=until_end, accept_gap=accept_gap)
        return
    if len(paths) > 1 or paths[0].is_dir():
        logging.getLogger("streamkpi").handlers[0].addFilter(_with_model)
    with closing(
        Fleet(paths, supervisor.wake, until_end=until_end, accept_gap=accept_gap)
    ) as fleet:
        _supervise(fleet, supervisor)
    if fleet.is_one_file:
        (model,) = fleet.models.values()
        if model.failure:
            raise model.failure
        assert model.monitor
        _conclude(model.monitor, supervisor, _names(model.config))
        return
    fleet.look()
    log.info("Stopped after a last checkpoint")
    if failed := fleet.failures:
        raise SourceError(f"{counted(len(failed), 'model')} failed: {', '.join(failed)}")


def _supervise(fleet: "Fleet", supervisor: Supervisor) -> None:
    from streamkpi.cli.display import Display, FleetDisplay

    announced: set[object] = set()
    while not supervisor.interrupted:
        fleet.look()
        for model in fleet.models.values():
            if model.monitor and model not in announced:
                _announce(model.monitor.config, _names(model.config))
        announced = set(fleet.models.values())
        if fleet.has_ended:
            fleet.look()  # one may have failed just now, and is then perhaps changed back
            if fleet.has_ended:
                return
        monitors = [x.monitor for x in fleet.models.values() if x.monitor and not x.has_ended]
        if fleet.is_one_file and monitors:
            Display(monitors[0], supervisor.wait).show()
        else:
            FleetDisplay(monitors, list(fleet.failures), supervisor.wait).show()
        if supervisor.must_reload and not supervisor.interrupted:
            supervisor.must_reload = False
            fleet.reload()


def _run_on_spark(
    toml: Path, master: str, supervisor: Supervisor, *, until_end: bool, accept_gap: bool
) -> None:
    from streamkpi.api.fleet.checks import require_sources
    from streamkpi.cli.display import Display
    from streamkpi.config.loading import read_toml
    from streamkpi.config.validation import make_config

    require_sources(config := make_config(keys := read_toml(toml)))
    names = _names(config, is_on_spark=True)
    from streamkpi.connectors.spark.monitor import SparkMonitor

    with SparkMonitor(master, **keys) as monitor:
        _announce(config, names)
        if monitor.url:
            log.info("Serving %s at %s", config.name, monitor.url)
        supervisor.start(lambda: monitor.run(until_end=until_end, accept_gap=accept_gap))
        Display(monitor, supervisor.wait).show()
    supervisor.finish(timeout=5)
    _conclude(monitor, supervisor, names)


def _names(config: "Config", *, is_on_spark: bool = False) -> str:
    from streamkpi.config.schema import KAFKA_SCHEME
    from streamkpi.connectors.files.reader import name_of
    from streamkpi.connectors.sources import source_at

    return " and ".join(
        name_of(address)
        if is_on_spark and not (address.startswith(KAFKA_SCHEME) or config.table_of(side).query)
        else source_at(address, config, side, until_end=False).name
        for side, address in config.addresses().items()
    )


def _announce(config: "Config", names: str) -> None:
    log.info("Monitoring %s from %s into %s", config.name, names, config.state)
    if config.labels and not (config.labels.wait or config.retention):
        log.warning(
            "labels.wait is not set, so every prediction of %s waits in the state for ever.",
            config.name,
        )


def _conclude(monitor: "Monitor", supervisor: Supervisor, names: str) -> None:
    from streamkpi.cli.display import Display
    from streamkpi.cli.terminal import require_usable

    Display(monitor, supervisor.wait).log_line()
    log.info("Stopped after a last checkpoint")
    status = monitor.progress()
    # With a join, a run that read only labels succeeds: their predictions may come later.
    may_be_empty = not monitor.config.labels or status.rejected == status.read
    if status.read and may_be_empty and not (monitor.latest_windows(1) or supervisor.interrupted):
        require_usable(monitor.query(), names)


def _with_model(record: logging.LogRecord) -> bool:
    from streamkpi.api.fleet.member import THREAD_PREFIX

    if (thread := record.threadName or "").startswith(THREAD_PREFIX):
        record.msg, record.args = (
            f"[{thread.removeprefix(THREAD_PREFIX)}] {record.getMessage()}",
            (),
        )
    return True
