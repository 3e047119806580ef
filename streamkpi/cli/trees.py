"""`streamkpi splits` and `tree`: which fields explain a class, or a model's errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamkpi.cli import flags
from streamkpi.cli.flags import Text, Texts, keys_of, open_files, option
from streamkpi.errors import ConfigError

if TYPE_CHECKING:
    from streamkpi.api.trees.dataset import Dataset

Inputs = Annotated[
    list[str], typer.Argument(metavar="FILE...|TOML", help="Files of records, or a monitor.")
]
Since = Annotated[Text, option("T", "For a monitor: a time, or a duration (24h).")]
Target = Annotated[Text, option("FIELD", "The class to explain.")]
Errors = Annotated[bool, typer.Option("--errors", help="Or else, whether the model was wrong.")]
Categorical = Annotated[Texts, option("FIELD", "Its numbers are categories. Repeatable.")]
Ignore = Annotated[Texts, option("FIELD", "Leave it out. Repeatable.")]
Tolerance = Annotated[float | None, option("X", "Regression: a larger error is wrong.")]


def splits(
    context: typer.Context,
    files: Inputs,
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
    k: flags.K = None,
    tolerance: Tolerance = None,
    weight: flags.Weight = None,
    labels: flags.Labels = None,
    id: flags.Ids = None,
    timestamp: flags.Timestamp = None,
    since: Since = None,
    until: flags.Until = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormat = "text",
    output: flags.Output = None,
) -> None:
    """Rank fields by information gain about a class, or about a model's errors."""
    from streamkpi.api.trees.analyses import rank_fields
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.html.provenance import provenance_of
    from streamkpi.outputs.splits import page, render

    with _open_input(context, files, output) as dataset:
        figures = rank_fields(dataset, base)
    as_page = partial(page, provenance=provenance_of(files, where))
    write_figures(figures, render, output_format, output, as_page)


def tree(
    context: typer.Context,
    files: Inputs,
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
    k: flags.K = None,
    tolerance: Tolerance = None,
    weight: flags.Weight = None,
    labels: flags.Labels = None,
    id: flags.Ids = None,
    timestamp: flags.Timestamp = None,
    since: Since = None,
    until: flags.Until = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormat = "text",
    output: flags.Output = None,
) -> None:
    """Grow a C4.5 tree for a class, or for a model's errors."""
    from streamkpi.api.trees.analyses import fold_field, grow_tree
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.html.provenance import provenance_of
    from streamkpi.outputs.tree import page, render

    with _open_input(context, files, output, fold_field(folds)) as dataset:
        figures = grow_tree(dataset, folds, sample)
    as_page = partial(page, provenance=provenance_of(files, where))
    write_figures(figures, render, output_format, output, as_page)


@contextmanager
def _open_input(
    context: typer.Context, files: list[str], output: Path | None, folds: str | None = None
) -> Iterator["Dataset"]:
    from streamkpi.api.trees.dataset import FileDataset, TreeOptions
    from streamkpi.api.trees.sampled import SampledDataset
    from streamkpi.cli.terminal import progress_bar
    from streamkpi.config.loading import monitor_config
    from streamkpi.ingest.inference.schema import provisional_config

    keys, params = keys_of(context), context.params
    categorical, ignore = params["categorical"] or (), params["ignore"] or ()
    target, errors, tolerance = params["target"], params["errors"], params["tolerance"]
    options = TreeOptions(keys, target, errors, categorical, ignore, tolerance)
    if len(files) == 1 and files[0].endswith(".toml"):
        for key in sorted({*keys, *keys["fields"]} - {"fields", "predictions"}):
            raise ConfigError(f"--{key.replace('_', '-')}: applies to files, and not to a monitor")
        config = monitor_config(Path(files[0]))
        flags.check_output(output, [*files, config.state, *config.addresses().values()])
        span = params["since"] or "24h", params["until"]
        yield SampledDataset(config, span, params["where"], options, folds)
        return
    if params["since"] or params["until"]:
        raise ConfigError("--since and --until apply to a monitor: give its TOML file")
    source, labels = open_files(files, provisional_config(keys), output)
    with progress_bar(source.name) as on_batch:
        yield FileDataset(source, labels, options, folds, on_batch)
