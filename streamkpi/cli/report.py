"""`streamkpi report` and `compare`: the commands that compute metrics from files."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from streamkpi.cli import flags
from streamkpi.cli import gate as gates
from streamkpi.cli.flags import Text, Texts, keys_of, open_files, option
from streamkpi.errors import SourceError, shown


def report(
    context: typer.Context,
    files: flags.Files,
    config: Annotated[
        Path | None,
        option("TOML", "Take the settings from this configuration file. Flags override it."),
    ] = None,
    task: flags.Task = None,
    y_true: flags.YTrue = None,
    y_pred: flags.YPred = None,
    y_score: flags.YScore = None,
    weight: flags.Weight = None,
    prior: Annotated[
        Text,
        option(
            "FIELD", "Multiclass task: the field with the prior probabilities, for rae and rrse."
        ),
    ] = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    k: flags.K = None,
    levels: flags.Levels = None,
    timestamp: flags.Timestamp = None,
    window: Annotated[
        Text, option("LENGTH", "Also report by time window, such as 1h or 7d.")
    ] = None,
    segments: Annotated[
        Texts,
        option(
            "FIELD",
            "Also report each value of this field, or each combination of several fields, as in "
            "country,app. Repeatable.",
            "--segment",
        ),
    ] = None,
    features: Annotated[
        Texts,
        option(
            "FIELD",
            "Measure the drift of this field, or of a pattern such as 'f*'. Needs --window or "
            "--reference. Repeatable.",
            "--feature",
        ),
    ] = None,
    reference: Annotated[
        Text, option("FILE", "Data to use as the baseline, such as the validation set.")
    ] = None,
    labels: flags.Labels = None,
    id: flags.Ids = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.ReportFormat = "text",
    output: flags.Output = None,
    gate: flags.Gate = False,
) -> None:
    """Compute a model's metrics from files of predictions.

    Without --config, the task and the fields are inferred from the first records. If more than one
    answer fits, you are asked for the flag.
    """
    from streamkpi.api.reports import make_report, sources_of
    from streamkpi.cli.terminal import check_destination, progress_bar, require_usable, write_report
    from streamkpi.config.validation import make_config
    from streamkpi.connectors.files import FileSource
    from streamkpi.ingest.inference.crosses import segment_meant, split_at_commas
    from streamkpi.ingest.inference.schema import (
        inferred_config,
        provisional_config,
        with_reference_fields,
    )
    from streamkpi.outputs.html.provenance import input_name

    check_destination(output_format, output)
    keys = keys_of(context, _keys_in(config) if config else {})
    if segments:  # as they will be, unless a column has a comma in its name
        keys["segments"] = list(map(split_at_commas, segments))
    if not config and files != ["-"]:  # the title of the HTML page
        keys["name"] = input_name(files)
    settings = make_config(keys) if config else provisional_config(keys)
    if gate:
        gates.require_rules(settings)
    source, label_source = open_files(files, settings, output, config)
    sources = sources_of(source, label_source, settings)
    with progress_bar(source.name) as on_batch:
        if segments:
            keys["segments"] = [segment_meant(each, source, settings) for each in segments]
        settings = make_config(keys) if config else inferred_config(keys, sources)
        if reference and not config:
            settings = with_reference_fields(settings, FileSource(reference))
        is_table = output_format in flags.TABLE_FORMATS
        result = make_report(
            sources,
            settings,
            on_batch,
            for_frames=False,
            for_export=is_table,
            for_page=output_format == "html",
            is_gate=gate,
        )
    write_report(result, output_format, output)
    require_usable(result, source.name)
    if gate:
        gates.check_rules(result.summary)


def _keys_in(toml: Path) -> dict[str, Any]:
    from streamkpi.config.loading import read_toml

    keys = read_toml(toml)
    if retention := keys.pop("retention", None):  # it may be shorter than a window given here
        keys.get("labels", {}).setdefault("wait", retention)
    return keys


def _for_comparison(toml: Path) -> dict[str, Any]:
    """A configuration's keys, without those that only a report or a monitor has a use for."""
    keys = {"task": "binary"} | _keys_in(toml)
    unused = ("alerts", "notify", "segments", "features", "categorical", "reference")
    return {key: value for key, value in keys.items() if key not in unused}


def compare(
    context: typer.Context,
    files: flags.Files,
    baseline: Annotated[
        str, option("FIELD", "The field with the current model's score or prediction.")
    ],
    candidate: Annotated[
        str, option("FIELD", "The field with the new model's score or prediction.")
    ],
    task: flags.Task = None,
    config: Annotated[
        Path | None,
        option(
            "TOML", "Take the task, fields, labels and custom metrics from this configuration file."
        ),
    ] = None,
    y_true: flags.YTrue = None,
    weight: flags.Weight = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    k: flags.K = None,
    levels: flags.Levels = None,
    timestamp: flags.Timestamp = None,
    window: Annotated[
        Text,
        option(
            "LENGTH",
            "Treat each time window, such as 1d, as one observation. Use it if events that are "
            "close in time are correlated.",
        ),
    ] = None,
    labels: flags.Labels = None,
    id: flags.Ids = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormat = "text",
    output: flags.Output = None,
    gate: Annotated[
        bool, typer.Option("--gate", help="Exit with status 3 if the candidate is worse.")
    ] = False,
) -> None:
    """Test which of two models is better on the same events.

    Give --task, unless --config or another flag implies it, as --threshold implies binary.
    """
    from streamkpi.api.reports import comparison_config, make_report, sources_of
    from streamkpi.cli.terminal import progress_bar, require_usable, write_figures
    from streamkpi.ingest.inference.schema import provisional_config, task_of_keys
    from streamkpi.outputs.html.files import comparison_page
    from streamkpi.outputs.html.provenance import provenance_of
    from streamkpi.outputs.text.comparison import render

    keys = keys_of(context, _for_comparison(config) if config else {})
    if not (implied := keys.get("task") or task_of_keys(keys)):
        raise typer.BadParameter("give the kind of model, such as binary", param_hint="--task")
    keys["task"] = implied
    settings = provisional_config(keys)
    source, label_source = open_files(files, settings, output, config)
    sources = sources_of(source, label_source, settings)
    with progress_bar(source.name) as on_batch:
        settings = comparison_config(keys, sources, baseline, candidate)
        report = make_report(sources, settings, on_batch, for_frames=False)
    require_usable(report, source.name)
    summary = report.to_dict()
    figures = summary["comparison"] | {"events": summary["events"]}
    if not figures["baseline"]["metrics"]["count"]:
        lacking = f"a usable {shown(candidate)}" if summary["metrics"]["count"] else "a label"
        raise SourceError(f"no record in {source.name} has {lacking}")
    page = partial(
        comparison_page,
        baseline=baseline,
        candidate=candidate,
        provenance=provenance_of(files, where),
    )
    write_figures(figures, render, output_format, output, page)
    if gate and figures["verdict"] == "baseline":
        gates.fail("The gate fails: the candidate is worse.")
