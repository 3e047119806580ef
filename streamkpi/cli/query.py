"""`streamkpi query`, `explain`, `rejects` and `rebaseline`: the commands on a monitor's store."""

from typing import Annotated

import typer

from streamkpi.cli import flags
from streamkpi.cli import gate as gates
from streamkpi.cli.flags import Text, Texts, option

_Where = Annotated[
    Texts,
    option(
        "FIELD=VALUE",
        "Only this segment value, such as country=DE. For a cross, repeat it for each field.",
    ),
]


def query(
    toml: flags.Toml,
    since: flags.Since = None,
    until: flags.Until = None,
    where: _Where = None,
    window: Annotated[
        Text, option("LENGTH", "Merge the stored windows into longer ones, such as 1d.")
    ] = None,
    output_format: flags.ReportFormat = "text",
    output: flags.Output = None,
    gate: flags.Gate = False,
) -> None:
    """Show a monitor's metrics, whether it is running or not."""
    from streamkpi.api.queries import query_store
    from streamkpi.cli.terminal import check_destination, start_logging, write_report
    from streamkpi.config.loading import monitor_config
    from streamkpi.outputs.text.summary import MOST_WINDOWS

    check_destination(output_format, output)
    config = monitor_config(toml)
    if gate:
        start_logging(timed=False)
        gates.require_rules(config)
    flags.check_output(output, [toml, *config.inputs()])
    most = MOST_WINDOWS if output_format == "text" else None
    by_slice = output_format in flags.TABLE_FORMATS and not where
    result = query_store(
        config,
        since,
        until,
        where,
        window,
        for_frames=by_slice,
        for_page=output_format == "html",
        most_windows=most,
    )
    write_report(result, output_format, output)
    if gate:
        gates.check_rules(result.summary)


def explain(
    toml: flags.Toml,
    since: Annotated[str, typer.Option(metavar="TIME", help=flags.SINCE_HELP)] = "24h",
    until: flags.Until = None,
    against: Annotated[
        Text,
        option(
            "TIME", "Compare with the period from this time to --since, instead of the baseline."
        ),
    ] = None,
    where: _Where = None,
    metric: Annotated[
        Text,
        option("NAME", "Explain this metric, such as a custom one, instead of the model's loss."),
    ] = None,
    output_format: flags.Format = "text",
) -> None:
    """Find where a monitored model has got worse.

    It compares a recent range with the baseline, and names the segment values and the ranges of
    features that account for the change.
    """
    from streamkpi.api.queries import explain_store
    from streamkpi.cli.terminal import write_figures
    from streamkpi.config.loading import monitor_config
    from streamkpi.outputs.explanation import render

    found = explain_store(config := monitor_config(toml), since, until, against, where, metric)
    write_figures(found.to_dict(), lambda x: render(x, config.shown_zone), output_format)


def rejects(
    toml: flags.Toml,
    limit: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the latest records to list.")
    ] = 20,
    output_format: flags.Format = "text",
) -> None:
    """List the records that a monitor has rejected.

    Each is shown with its position in the source, the reason and its text.
    """
    from streamkpi.api.queries import query_rejects
    from streamkpi.cli.terminal import write_text
    from streamkpi.config.loading import monitor_config
    from streamkpi.outputs.text.rejects import as_json, as_text

    found = query_rejects(monitor_config(toml), limit)
    write_text((as_json if output_format == "json" else as_text)(*found))


def rebaseline(
    toml: flags.Toml,
    rule: Annotated[
        Texts,
        option("NAME", "Only this rule. Repeatable. Default: every rule that has a baseline."),
    ] = None,
    since: Annotated[
        Text,
        option("TIME", "Learn from the stored windows since this time, instead of from new data."),
    ] = None,
) -> None:
    """Accept a change as normal, and learn new baselines.

    The rules' open alerts are closed. To silence an alert about a fault that you have yet to fix,
    use `mute` instead.
    """
    from streamkpi.api import rebaseline as baselines
    from streamkpi.cli.terminal import start_logging, write_text
    from streamkpi.config.loading import monitor_config

    start_logging(timed=False)
    if baselines.rebaseline(monitor_config(toml), rule or [], since):
        write_text("Done: the rules start afresh, and `streamkpi query` shows their states.\n")
    else:
        write_text("The monitor is busy. It has the request, and will take it up when it can.\n")
