"""`streamkpi validate`."""

import typer

from streamkpi.cli.flags import Tomls
from streamkpi.errors import ConfigError, StoreError, printable


def validate(paths: Tomls) -> None:
    """Check configurations without running them.

    It also checks that each is compatible with its existing store. It connects to nothing.
    """
    from streamkpi.api.fleet.checks import check_reference, check_runnable, check_store
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.config.fleet import check_fleet, monitor_files
    from streamkpi.config.loading import monitor_config

    start_logging(timed=False)
    configs, faults = {}, []
    for file in monitor_files(paths):
        try:
            configs[file] = config = monitor_config(file)
            check_runnable(config)
            check_reference(config)
            store = "fits its store" if check_store(config) else "has no store yet"
        except (ConfigError, StoreError) as error:
            faults.append(str(error) if str(file) in str(error) else f"{file}: {error}")
        else:
            write_text(printable(f"{file}: {config.name} is valid, and {store}.") + "\n")
    try:
        check_fleet(configs)
    except ConfigError as error:
        faults.append(str(error))
    for fault in faults[:-1]:
        typer.echo(f"error: {printable(fault)}", err=True)
    if faults:
        raise ConfigError(faults[-1])
