"""The commands and their flags. Each imports what it needs, so that `--help` stays quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from streamkpi.cli import flags, questions
from streamkpi.cli.flags import Format, FormatOption, Text, Texts, Toml, keys_of, open_files, option
from streamkpi.cli.signals import Supervisor
from streamkpi.errors import ConfigError, SourceError, StoreError, printable

app = typer.Typer(
    help="Streaming metrics for models in production: Kafka or files in, live KPIs out.",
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
    serve: Annotated[bool, typer.Option("--serve", help="Watch it on the dashboard.")] = False,
    port: flags.Port = None,
    output: Annotated[Path, typer.Option(metavar="PATH", help="For the HTML report.")] = Path(
        "streamkpi-demo.html"
    ),
) -> None:
    """Watch a real model lose its accuracy when a sensor breaks."""
    from streamkpi.cli.demo import run_demo

    run_demo(({} if port is None else {"port": port}) if serve else None, output)


@app.command()
def report(
    context: typer.Context,
    files: flags.Files,
    config: Annotated[Path | None, option("TOML", "A configuration. Flags override it.")] = None,
    task: flags.Task = None,
    y_true: flags.YTrue = None,
    y_pred: flags.YPred = None,
    y_score: flags.YScore = None,
    weight: flags.Weight = None,
    prior: Annotated[Text, option("FIELD", "Multiclass: what RAE and RRSE compare with.")] = None,
    positive: flags.Positive = None,
    threshold: flags.Threshold = None,
    timestamp: flags.Timestamp = None,
    window: Annotated[Text, option("LENGTH", "Also report by window, such as 1h or 7d.")] = None,
    segment: Annotated[Texts, option("FIELD", "Also report by it. Repeatable.")] = None,
    feature: Annotated[Texts, option("FIELD", "Measure its drift. Repeatable.")] = None,
    labels: flags.Labels = None,
    ids: flags.Ids = None,
    where: flags.Where = None,
    timezone: flags.Timezone = None,
    date_order: flags.DateOrder = None,
    decimal: flags.Decimal = None,
    encoding: flags.Encoding = None,
    output_format: flags.PageFormatOption = flags.PageFormat.TEXT,
    output: flags.Output = None,
) -> None:
    """Compute a model's metrics from files of predictions.

    Without --config, it works out the task and the usual columns where only one answer fits.
    """
    from streamkpi.api.reports import make_report, sources_of
    from streamkpi.cli.terminal import progress_bar, require_usable, write_report
    from streamkpi.config.loading import read_toml
    from streamkpi.config.validation import make_config
    from streamkpi.ingest.inference.schema import inferred_config, provisional_config

    keys = read_toml(config) if config else {}
    if retention := keys.pop("retention", None):  # it may be shorter than a window given here
        keys.get("labels", {}).setdefault("wait", retention)
    keys = keys_of(context, keys)
    if not config and files != ["-"]:  # it heads a page
        keys["name"] = ", ".join(Path(file).name for file in files[:3]) + ", …" * (len(files) > 3)
    settings = make_config(keys) if config else provisional_config(keys)
    source, label_source = open_files(files, settings, output, config)
    sources = sources_of(source, label_source, settings)
    with progress_bar(source.name) as watch:
        settings = settings if config else inferred_config(keys, sources)
        result = make_report(sources, settings, watch, for_frames=False)
    write_report(result, output_format, output)
    require_usable(result, source.name)


@app.command()
def init(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A file, a glob or kafka://HOST:PORT/TOPIC.")
    ],
    task: Annotated[Text, option("TASK", "The task, where more than one fits.")] = None,
    config: Annotated[Path | None, option("TOML", "A file whose [kafka] has the login.")] = None,
    output: Annotated[Path | None, option("PATH", "Write to this new file.")] = None,
) -> None:
    """Look at a file or a topic, and write a configuration to start from."""
    from streamkpi.cli.init import write_start

    write_start(source, {} if task is None else {"task": task}, config, output)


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
    spark: Annotated[
        str | None, option("MASTER", "Read and count on Spark: local[*], yarn, spark://...")
    ] = None,
) -> None:
    """Monitor a topic or files until stopped. A restart carries on."""
    supervisor = Supervisor()
    from streamkpi.cli.run import run_monitor

    run_monitor(
        toml, until_end=until_end, accept_gap=accept_gap, spark=spark, supervisor=supervisor
    )


@app.command()
def query(
    toml: Toml,
    since: flags.Since = None,
    until: flags.Until = None,
    where: Annotated[Texts, option("FIELD=VALUE", "Only this value of one segment.")] = None,
    output_format: flags.PageFormatOption = flags.PageFormat.TEXT,
    output: flags.Output = None,
) -> None:
    """Show a monitor's metrics, whether it is running or not."""
    from streamkpi.api.reports import query_store
    from streamkpi.cli.terminal import write_report
    from streamkpi.config.loading import monitor_config

    config = monitor_config(toml)
    if where and len(where) > 1:
        raise ConfigError("--where: segments are kept one at a time, so give it once")
    labels = config.labels.source if config.labels else None
    flags.check_output(output, [toml, config.state, config.predictions.source, labels])
    result = query_store(config, since, until, where[0] if where else None, for_frames=False)
    write_report(result, output_format, output)


@app.command()
def serve(
    toml: Toml,
    host: Annotated[Text, option("ADDRESS", "In place of serve.host (127.0.0.1).")] = None,
    port: flags.Port = None,
) -> None:
    """Serve a monitor's dashboard and /metrics from its store, until stopped."""
    supervisor = Supervisor()
    from streamkpi.cli.serve import serve_store

    serve_store(toml, host, port, supervisor)


@app.command()
def rejects(
    toml: Toml,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="How many of the latest.")] = 20,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """List the records that a monitor has set aside: where, why, and their text."""
    from streamkpi.api.reports import query_rejects
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config
    from streamkpi.outputs.text.rejects import as_json, as_text

    found = query_rejects(monitor_config(toml), limit)
    write_text((as_json if output_format is Format.JSON else as_text)(*found))


@app.command()
def rebaseline(
    toml: Toml,
    rule: Annotated[
        list[str] | None, option("NAME", "Only this rule, and not every drift rule. Repeatable.")
    ] = None,
    since: Annotated[Text, option("T", "Learn from the stored windows since this time.")] = None,
) -> None:
    """Accept the present as normal: close the rules' alerts, and learn new baselines."""
    from streamkpi.api import rebaseline as baselines
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.config.loading import monitor_config

    start_logging(timed=False)
    if baselines.rebaseline(monitor_config(toml), rule or [], since):
        write_text("Done: the rules start afresh, and `streamkpi query` shows their states.\n")
    else:
        write_text("The monitor is busy. It has the request, and will take it up when it can.\n")


for command in (questions.explain, questions.compare, questions.splits, questions.tree):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="streamkpi")
    except (ConfigError, SourceError, StoreError) as error:
        print("error:", printable(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
