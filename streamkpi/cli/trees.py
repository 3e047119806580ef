"""`streamkpi splits` and `tree`: which fields explain a class, or a model's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, Texts, keys_of, open_files, option

if TYPE_CHECKING:
    from streamkpi.api.trees.dataset import TreeOptions
    from streamkpi.ingest.source import OnBatch, Source

Target = Annotated[Text, option("FIELD", "The class to explain.")]
Errors = Annotated[bool, typer.Option("--errors", help="Or else, whether the model was wrong.")]
Categorical = Annotated[Texts, option("FIELD", "Its numbers are categories. Repeatable.")]
Ignore = Annotated[Texts, option("FIELD", "Leave it out. Repeatable.")]
Tolerance = Annotated[float | None, option("X", "Regression: a larger error is wrong.")]


def splits(
    context: typer.Context,
    files: flags.Files,
    target: Target = None,
    errors: Errors = False,
    categorical: Categorical = None,
    ignore: Ignore = None,
    base: Annotated[str, typer.Option(metavar="2|e|10", help="Of the logarithms.")] = "2",
    task: flags.Task = None,
    y_true: flags.YTrue = None,
    y_pred: flags.YPred = None,
    y_score: flags.YScore = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    tolerance: Tolerance = None,
    weight: flags.Weight = None,
    where: flags.Where = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormat = "text",
    output: flags.Output = None,
) -> None:
    """Rank a file's fields by information gain about a class, or about a model's errors."""
    from streamkpi.api.trees.analyses import rank_fields
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.splits import page, render

    with _open_input(context, files, output) as (source, options, on_batch):
        figures = rank_fields(source, options, base, on_batch)
    write_figures(figures, render, output_format, output, page)


def tree(
    context: typer.Context,
    files: flags.Files,
    target: Target = None,
    errors: Errors = False,
    categorical: Categorical = None,
    ignore: Ignore = None,
    folds: Annotated[Text, option("N|FIELD", "Cross-validate, in so many folds or these.")] = None,
    sample: Annotated[int, typer.Option(min=1, metavar="N", help="The most rows to use.")] = 20_000,
    task: flags.Task = None,
    y_true: flags.YTrue = None,
    y_pred: flags.YPred = None,
    y_score: flags.YScore = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    tolerance: Tolerance = None,
    weight: flags.Weight = None,
    where: flags.Where = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormat = "text",
    output: flags.Output = None,
) -> None:
    """Grow a C4.5 tree for a class, or for a model's errors."""
    from streamkpi.api.trees.analyses import grow_tree
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.tree import page, render

    with _open_input(context, files, output) as (source, options, on_batch):
        figures = grow_tree(source, options, folds, sample, on_batch)
    write_figures(figures, render, output_format, output, page)


@contextmanager
def _open_input(
    context: typer.Context, files: list[str], output: Path | None
) -> Iterator["tuple[Source, TreeOptions, OnBatch]"]:
    from streamkpi.api.trees.dataset import TreeOptions
    from streamkpi.cli.terminal import progress_bar
    from streamkpi.ingest.inference.schema import provisional_config

    keys, params = keys_of(context), context.params
    categorical, ignore = params["categorical"] or (), params["ignore"] or ()
    target, errors, tolerance = params["target"], params["errors"], params["tolerance"]
    options = TreeOptions(keys, target, errors, categorical, ignore, tolerance)
    source, _ = open_files(files, provisional_config(keys), output)
    with progress_bar(source.name) as on_batch:
        yield source, options, on_batch
