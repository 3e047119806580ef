"""The commands and their flags. Each imports what it needs, so that `--help` stays quick."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from streamkpi.cli.stopping import Supervisor
from streamkpi.errors import ConfigError, SourceError, StoreError, printable, shown

app = typer.Typer(
    help="Streaming metrics for models in production: Kafka or files in, live KPIs out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def _option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


Toml = Annotated[Path, typer.Argument(metavar="TOML", help="The monitor's configuration.")]
FormatOption = Annotated[Format, typer.Option("--format", help="How to write the result.")]
Text = str | None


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
def demo() -> None:
    """Watch a real model lose its accuracy when a sensor breaks."""
    from streamkpi.cli.demo import run_demo

    run_demo()


@app.command()
def report(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="CSV, JSON or Parquet; gzip or zstd; - for stdin."),
    ],
    config: Annotated[Path | None, _option("TOML", "A configuration. Flags override it.")] = None,
    task: Annotated[Text, _option("TASK", "binary, multiclass, multilabel or regression.")] = None,
    y_true: Annotated[Text, _option("FIELD", "The true label or value.")] = None,
    y_pred: Annotated[Text, _option("FIELD", "The predicted label or value.")] = None,
    y_score: Annotated[
        Text,
        _option("FIELD", "The positive class's score. Multiclass: a mapping, cat,dog or 'p_*'."),
    ] = None,
    weight: Annotated[Text, _option("FIELD", "Each event's weight.")] = None,
    prior: Annotated[Text, _option("FIELD", "Multiclass: what RAE and RRSE compare with.")] = None,
    positive: Annotated[Text, _option("LABEL", "The positive class.")] = None,
    threshold: Annotated[float | None, _option("X", "The least positive score (0.5).")] = None,
    timestamp: Annotated[Text, _option("FIELD", "The event's time.")] = None,
    window: Annotated[Text, _option("LENGTH", "Also report by window, such as 1h or 7d.")] = None,
    segment: Annotated[list[str] | None, _option("FIELD", "Also report by it. Repeatable.")] = None,
    feature: Annotated[list[str] | None, _option("FIELD", "Measure its drift. Repeatable.")] = None,
    labels: Annotated[Text, _option("FILE", "Labels that come apart, joined by id.")] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="FIELD", help="Identifies a prediction. Repeatable."),
    ] = None,
    where: Annotated[list[str] | None, _option("FIELD=VALUE", "Keep only such records.")] = None,
    timezone: Annotated[Text, _option("ZONE", "Of times that name none (UTC).")] = None,
    date_order: Annotated[Text, _option("ORDER", "DMY, MDY or YMD, for 01/03/2024.")] = None,
    decimal: Annotated[Text, _option("MARK", ". or , for 1,234.")] = None,
    encoding: Annotated[Text, _option("NAME", "Of text that is not UTF-8 (cp1252).")] = None,
    output_format: FormatOption = Format.TEXT,
    output: Annotated[Path | None, _option("PATH", "Write to this file.")] = None,
) -> None:
    """Compute a model's metrics from files of predictions.

    Without --config, it works out the task and the usual columns where only one answer fits.
    """
    from streamkpi.api.first_look import completed, provisional
    from streamkpi.api.reports import make_report, sources_of
    from streamkpi.cli.terminal import progress_bar, require_usable, write_report
    from streamkpi.connectors.files import FileSource
    from streamkpi.connectors.sources import source_at
    from streamkpi.monitor.config import STANDARD_INPUT, make_config
    from streamkpi.monitor.config_file import read_toml

    keys = read_toml(config) if config else {}
    keys |= _given(
        task=task, positive=positive, threshold=threshold, window=window, segments=segment
    )
    keys |= _given(features=feature)
    keys |= _given(timezone=timezone, date_order=date_order, decimal=decimal, encoding=encoding)
    keys.setdefault("fields", {}).update(
        _given(
            y_true=y_true,
            y_pred=y_pred,
            y_score=y_score,
            weight=weight,
            prior=prior,
            timestamp=timestamp,
            id=ids,
        )
    )
    if retention := keys.pop("retention", None):  # it may be shorter than a window given here
        keys.get("labels", {}).setdefault("wait", retention)
    if labels:
        keys.setdefault("labels", {})["source"] = labels
    if where:
        keys.setdefault("predictions", {})["where"] = _conditions(where)
    settings = make_config(keys) if config else provisional(keys)
    source = (
        source_at(files[0], settings, until_end=True) if len(files) == 1 else FileSource(*files)
    )
    address = settings.labels.source if settings.labels else None
    if address == STANDARD_INPUT and address in files:
        raise ConfigError("--labels: standard input cannot give the predictions too")
    label_source = source_at(address, settings, until_end=True) if address else None
    inputs = [config] if config else []
    for each in (source, label_source):
        inputs += each._files() if isinstance(each, FileSource) else []
    if output and output.resolve() in (Path(path).resolve() for path in inputs):
        raise ConfigError(f"--output would overwrite the input {output}")
    sources = sources_of(source, label_source, settings)
    with progress_bar(source.name) as watch:
        settings = settings if config else completed(keys, sources)
        result = make_report(sources, settings, watch, for_frames=False)
    write_report(result, as_json=output_format is Format.JSON, path=output)
    require_usable(result, source.name)


@app.command()
def init(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A file, a glob or kafka://HOST:PORT/TOPIC.")
    ],
    task: Annotated[Text, _option("TASK", "The task, where more than one fits.")] = None,
    config: Annotated[Path | None, _option("TOML", "A file whose [kafka] has the login.")] = None,
    output: Annotated[Path | None, _option("PATH", "Write to this new file.")] = None,
) -> None:
    """Look at a file or a topic, and write a configuration to start from."""
    from streamkpi.cli.starting import write_start

    write_start(source, _given(task=task), config, output)


@app.command()
def run(
    toml: Toml,
    until_end: Annotated[
        bool, typer.Option("--until-end", help="Stop once the sources are drained.")
    ] = False,
    accept_gap: Annotated[
        bool,
        typer.Option("--accept-gap", help="Pass over records that are lost, and record the gap."),
    ] = False,
) -> None:
    """Monitor a topic or files until stopped. A restart carries on."""
    supervisor = Supervisor()
    from streamkpi.cli.running import run_monitor

    run_monitor(toml, until_end=until_end, accept_gap=accept_gap, supervisor=supervisor)


@app.command()
def query(
    toml: Toml,
    since: Annotated[Text, _option("T", "A time, or a duration such as 24h.")] = None,
    until: Annotated[Text, _option("T", "Likewise. The range leaves this instant out.")] = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Show a monitor's metrics, whether it is running or not."""
    from streamkpi.api.reports import query_store
    from streamkpi.cli.terminal import write_report
    from streamkpi.monitor.config import make_config
    from streamkpi.monitor.config_file import read_toml

    result = query_store(make_config(read_toml(toml)).with_window(), since, until, for_frames=False)
    write_report(result, as_json=output_format is Format.JSON)


@app.command()
def rejects(
    toml: Toml,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest.")] = 20,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """List the records that a monitor has set aside: where, why, and their text."""
    from streamkpi.api.reports import query_rejects
    from streamkpi.cli.terminal import write_text
    from streamkpi.monitor.config import make_config
    from streamkpi.monitor.config_file import read_toml
    from streamkpi.outputs.rejects import as_json, as_text

    found = query_rejects(make_config(read_toml(toml)).with_window(), limit)
    write_text((as_json if output_format is Format.JSON else as_text)(*found))


@app.command()
def rebaseline(
    toml: Toml,
    rule: Annotated[
        list[str] | None, _option("NAME", "Only this rule, and not every drift rule. Repeatable.")
    ] = None,
    since: Annotated[Text, _option("T", "Learn from the stored windows since this time.")] = None,
) -> None:
    """Accept the present as normal: close the rules' alerts, and learn new baselines."""
    from streamkpi.api import baselines
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.monitor.config import make_config
    from streamkpi.monitor.config_file import read_toml

    start_logging(timed=False)
    if baselines.rebaseline(make_config(read_toml(toml)).with_window(), rule or [], since):
        write_text("Done: the rules start afresh, and `streamkpi query` shows their states.\n")
    else:
        write_text("The monitor is busy. It has the request, and will take it up when it can.\n")


def _given(**flags: object) -> dict[str, object]:
    return {name: value for name, value in flags.items() if value is not None}


def _conditions(flags: list[str]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not (field and equals):
            raise ConfigError(f"--where: expected FIELD=VALUE, got {shown(flag)}")
        if conditions.setdefault(field, value) != value:
            raise ConfigError(f"--where: no record can have two values for {shown(field)}")
    return conditions


def main() -> None:
    try:
        app(prog_name="streamkpi")
    except (ConfigError, SourceError, StoreError) as error:
        print("error:", printable(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
