"""`streamkpi backfill`: loads old files into a monitor's store."""

from typing import Annotated

import typer

from streamkpi.cli.flags import Toml


def backfill(
    toml: Toml,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, folders or globs of predictions.")
    ],
    labels: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Their labels. May be repeated.")
    ] = None,
) -> None:
    """Load old files into a monitor's state. Nobody is paged."""
    from streamkpi.api.backfill import backfill as load
    from streamkpi.config.loading import read_toml

    load(read_toml(toml), files, labels or [])
