"""The commands that ask where a model fails, and whether another is better."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamkpi.cli import flags
from streamkpi.cli.flags import Format, PageFormat, Text, Texts, keys_of, open_files, option
from streamkpi.errors import SourceError, shown

if TYPE_CHECKING:
    from streamkpi.api.trees.dataset import Question
    from streamkpi.ingest.source import OnBatch, Source

Target = Annotated[Text, option("FIELD", "The class to explain.")]
Errors = Annotated[bool, typer.Option("--errors", help="Or else, whether the model was wrong.")]
Categorical = Annotated[Texts, option("FIELD", "Its numbers are categories. Repeatable.")]
Ignore = Annotated[Texts, option("FIELD", "Leave it out. Repeatable.")]
Tolerance = Annotated[float | None, option("X", "Regression: a larger error is wrong.")]


def explain(
    toml: flags.Toml,
    since: Annotated[str, typer.Option(metavar="T", help="A time, or a duration.")] = "24h",
    until: flags.Until = None,
    against: Annotated[Text, option("T", "Compare with the time from then to --since.")] = None,
    output_format: flags.FormatOption = Format.TEXT,
) -> None:
    """Say where a monitor's model has got worse since its baseline."""
    from streamkpi.api.reports import explain_store
    from streamkpi.cli.terminal import write_figures
    from streamkpi.config.loading import monitor_config
    from streamkpi.outputs.explanation import render

    found = explain_store(monitor_config(toml), since, until, against)
    write_figures(found.to_dict(), render, output_format)


def compare(
    context: typer.Context,
    files: flags.Files,
    task: Annotated[str, option("TASK", "binary, multiclass, multilabel or regression.")],
    baseline: Annotated[str, option("FIELD", "One model's score or prediction.")],
    candidate: Annotated[str, option("FIELD", "The other's.")],
    y_true: flags.YTrue = None,
    weight: flags.Weight = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    timestamp: flags.Timestamp = None,
    window: Annotated[Text, option("LENGTH", "Events this close may be correlated.")] = None,
    labels: flags.Labels = None,
    ids: flags.Ids = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormatOption = PageFormat.TEXT,
    output: flags.Output = None,
) -> None:
    """Say which of two models is better, on the same events."""
    from streamkpi.api.comparison import comparing_config
    from streamkpi.api.reports import make_report, sources_of
    from streamkpi.cli.terminal import progress_bar, require_usable, write_figures
    from streamkpi.ingest.inference.schema import provisional_config
    from streamkpi.outputs.html.files import comparison_page
    from streamkpi.outputs.text.comparison import render

    settings = provisional_config(keys := keys_of(context))
    source, label_source = open_files(files, settings, output)
    sources = sources_of(source, label_source, settings)
    with progress_bar(source.name) as watch:
        settings = comparing_config(keys, sources, baseline, candidate)
        report = make_report(sources, settings, watch, for_frames=False)
    require_usable(report, source.name)
    summary = report.to_dict()
    figures = summary["comparison"] | {"events": summary["events"]}
    if not figures["baseline"]["metrics"]["count"]:
        lacking = f"a usable {shown(candidate)}" if summary["metrics"]["count"] else "a label"
        raise SourceError(f"no record in {source.name} has {lacking}")
    page = partial(comparison_page, baseline=baseline, candidate=candidate)
    write_figures(figures, render, output_format, output, page)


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
    output_format: flags.PageFormatOption = PageFormat.TEXT,
    output: flags.Output = None,
) -> None:
    """Rank a file's fields by information gain about a class, or about a model's errors."""
    from streamkpi.api.trees.analyses import rank_fields
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.splits import page, render

    with _asking(context, files, output) as (source, question, watch):
        figures = rank_fields(source, question, base, watch)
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
    output_format: flags.PageFormatOption = PageFormat.TEXT,
    output: flags.Output = None,
) -> None:
    """Grow a C4.5 tree for a class, or for a model's errors."""
    from streamkpi.api.trees.analyses import grow_tree
    from streamkpi.cli.terminal import write_figures
    from streamkpi.outputs.tree import page, render

    with _asking(context, files, output) as (source, question, watch):
        figures = grow_tree(source, question, folds, sample, watch)
    write_figures(figures, render, output_format, output, page)


@contextmanager
def _asking(
    context: typer.Context, files: list[str], output: Path | None
) -> Iterator["tuple[Source, Question, OnBatch]"]:
    from streamkpi.api.trees.dataset import Question
    from streamkpi.cli.terminal import progress_bar
    from streamkpi.ingest.inference.schema import provisional_config

    keys, given = keys_of(context), context.params
    lists = given["categorical"] or (), given["ignore"] or ()
    question = Question(keys, given["target"], given["errors"], *lists, given["tolerance"])
    source, _ = open_files(files, provisional_config(keys), output)
    with progress_bar(source.name) as watch:
        yield source, question, watch
