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
    list[str],
    typer.Argument(
        metavar="FILE...|TOML",
        help="Files of records, or a monitor's configuration file to use its sample of events.",
    ),
]
Since = Annotated[
    Text,
    option(
        "TIME", "For a monitor: the start of the range, as a time or a duration ago. Default: 24h."
    ),
]
Target = Annotated[Text, option("FIELD", "The field with the class to explain.")]
Errors = Annotated[
    bool, typer.Option("--errors", help="Explain where the model is wrong, instead of a --target.")
]
Categorical = Annotated[
    Texts, option("FIELD", "Treat this field's numbers as categories. Repeatable.")
]
Ignore = Annotated[Texts, option("FIELD", "Leave out this field. Repeatable.")]
Tolerance = Annotated[
    float | None,
    option("X", "With --errors on a regression: an error larger than X counts as wrong."),
]


def splits(
    context: typer.Context,
    files: Inputs,
    target: Target = None,
    errors: Errors = False,
    categorical: Categorical = None,
    ignore: Ignore = None,
    base: Annotated[
        str, typer.Option(metavar="2|e|10", help="The base of the logarithm in the entropy.")
    ] = "2",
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
    """Rank fields by how well they explain a class or errors.

    The fields are ranked by information gain. For files, give --target or --errors.
    """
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
    folds: Annotated[
        Text, option("N|FIELD", "Cross-validate in N folds, or take each row's fold from FIELD.")
    ] = None,
    sample: Annotated[
        int,
        typer.Option(
            min=1, metavar="N", help="The most rows to use. A larger input is sampled at random."
        ),
    ] = 20_000,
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
    """Grow a decision tree that explains a class or errors.

    It is a pruned C4.5 tree. For files, give --target or --errors.
    """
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
        flags.check_output(output, [*files, *config.inputs()])
        span = params["since"] or "24h", params["until"]
        yield SampledDataset(config, span, params["where"], options, folds)
        return
    if params["since"] or params["until"]:
        raise ConfigError("--since and --until apply to a monitor: give its TOML file")
    source, labels = open_files(files, provisional_config(keys), output)
    with progress_bar(source.name) as on_batch:
        yield FileDataset(source, labels, options, folds, on_batch)
