"""`streamkpi backfill`: loads old files into a monitor's store."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from streamkpi.cli.flags import Texts, Toml, option
from streamkpi.errors import counted, shown

if TYPE_CHECKING:
    from streamkpi.api.backfill import Backfilled


def backfill(
    toml: Toml,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files, folders or globs of predictions.")
    ],
    labels: Annotated[Texts, option("FILE", "A separate file of their labels. Repeatable.")] = None,
    accept_gap: Annotated[
        bool,
        typer.Option(
            "--accept-gap", help="Read a file even if it has replaced one that was read before."
        ),
    ] = False,
) -> None:
    """Load old files into a monitor's store.

    Stop the monitor first. No notification is sent for the old data.
    """
    from streamkpi.api.backfill import backfill as load
    from streamkpi.cli.terminal import progress_bar, write_text
    from streamkpi.config.loading import read_toml

    with progress_bar(files[0]) as on_batch:
        loaded = load(read_toml(toml), files, labels or [], on_batch, accept_gap=accept_gap)
    write_text("".join(f"{line}\n" for line in _lines(loaded)), None)


def _lines(loaded: "Backfilled") -> Iterator[str]:
    if not (loaded.read or loaded.matched):
        yield "Nothing is new: these files have been read before."
    else:
        matched = f", and matched {counted(loaded.matched, 'label')}" if loaded.matched else ""
        yield f"Loaded {counted(loaded.predictions, 'prediction')}{matched}."
    for count, noun, outcome in (
        (loaded.unmatched, "label", "found no waiting prediction"),
        (loaded.overdue, "label", "came after labels.wait"),
        (loaded.duplicate, "record", "had been counted before"),
        (loaded.rejected, "record", "had to be rejected: see `streamkpi rejects`"),
    ):
        if count:
            yield f"{counted(count, noun)} {outcome}."
    if loaded.unannounced:
        yield (
            f"Still firing: {', '.join(map(shown, loaded.unannounced))}. Nobody has been told. The "
            "monitor pages for what is still firing once it has caught up."
        )
