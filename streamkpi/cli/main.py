"""The `streamkpi` command's entry point.

`--help` imports every command's module, so a command imports the engine inside its function.
"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from streamkpi.cli import flags
from streamkpi.cli.backfill import backfill
from streamkpi.cli.help import Command
from streamkpi.cli.init import init
from streamkpi.cli.mute import mute, unmute
from streamkpi.cli.query import explain, query, rebaseline, rejects
from streamkpi.cli.report import compare, report
from streamkpi.cli.run import run
from streamkpi.cli.serve import serve
from streamkpi.cli.trees import splits, tree
from streamkpi.cli.validate import validate
from streamkpi.errors import ConfigError, SourceError, StoreError, printable

_COMMANDS = (
    *(report, init, validate, run, query, serve, rejects, mute, unmute),
    *(backfill, rebaseline, explain, compare, splits, tree),
)

app = typer.Typer(
    help="Metrics and alerts for models in production, from Kafka, files or SQL.\n\n"
    "To start, try `streamkpi demo`, or `streamkpi report FILE` on a file of predictions.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("streamkpi", version("streamkpi"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def demo(
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Replay it on a live dashboard, beside three healthy models."),
    ] = False,
    port: flags.Port = None,
    output: Annotated[
        Path, typer.Option(metavar="PATH", help="Where to write the HTML report.")
    ] = Path("streamkpi-demo.html"),
) -> None:
    """Watch a real model lose its accuracy when a sensor breaks."""
    from streamkpi.cli.demo.shuttle import run_demo

    run_demo(({} if port is None else {"port": port}) if serve else None, output)


for command in _COMMANDS:
    app.command(cls=Command)(command)


def main() -> None:
    try:
        app(prog_name="streamkpi")
    except (ConfigError, SourceError, StoreError) as error:
        print("error:", printable(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
