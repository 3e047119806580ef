"""The flags that several commands share, and the configuration's keys that they stand for."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from streamkpi.errors import ConfigError, shown

if TYPE_CHECKING:
    from streamkpi.config.schema import Config
    from streamkpi.ingest.source import Source


def option(metavar: str, description: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=description, show_default=False)


Text = str | None
Texts = list[str] | None

Toml = Annotated[Path, typer.Argument(metavar="TOML", help="The monitor's configuration file.")]
Tomls = Annotated[
    list[Path],
    typer.Argument(
        metavar="TOML...|FOLDER",
        help="One configuration file for each monitor, or a folder of them.",
    ),
]
Files = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...",
        help="CSV, JSON, Parquet or Excel files, folders or globs. Give - for standard input.",
    ),
]
_FORMAT_OPTION = typer.Option("--format", help="The output format.")
Format = Annotated[Literal["text", "json"], _FORMAT_OPTION]
PageFormat = Annotated[Literal["text", "json", "html"], _FORMAT_OPTION]
ReportFormat = Annotated[Literal["text", "json", "html", "csv", "parquet"], _FORMAT_OPTION]
TABLE_FORMATS = ("csv", "parquet")
Output = Annotated[Path | None, option("PATH", "Write to this file instead of standard output.")]
Task = Annotated[
    Text,
    option(
        "TASK",
        "The kind of model: binary, multiclass, multilabel, regression, quantile or ranking.",
    ),
]
YTrue = Annotated[Text, option("FIELD", "The field with the true label or value.")]
YPred = Annotated[
    Text,
    option(
        "FIELD",
        "The field with the predicted label or value. For a quantile forecast, name its columns, "
        "as in p10,p90 or 'q*'.",
    ),
]
YScore = Annotated[
    Text,
    option(
        "FIELD",
        "The field with the positive class's score. For many classes, name a field that maps "
        "classes to probabilities, or a column for each class, as in cat,dog or 'p_*'.",
    ),
]
Weight = Annotated[Text, option("FIELD", "The field with each event's weight.")]
Positive = Annotated[Text, option("LABEL", "Binary task: the label of the positive class.")]
Threshold = Annotated[
    float | None, option("X", "Binary task: a score of X or more predicts positive. Default: 0.5.")
]
K = Annotated[
    int | None, option("N", "Ranking task: score the top N items of each list. Default: 10.", "--k")
]
Levels = Annotated[Text, option("LIST", "Quantile task: the levels to score, as in 0.1,0.5,0.9.")]
Timestamp = Annotated[Text, option("FIELD", "The field with the event's time.")]
Labels = Annotated[
    Text, option("FILE", "A separate file of labels, joined to the predictions by --id.")
]
Ids = Annotated[
    Texts,
    option(
        "FIELD", "The field that identifies a prediction. Repeat it for an id of several fields."
    ),
]
Where = Annotated[
    Texts, option("FIELD=VALUE", "Use only the records that have this value. Repeatable.")
]
Timezone = Annotated[
    Text,
    option("ZONE", "The zone of timestamps that carry none, such as Europe/Berlin. Default: UTC."),
]
DateOrder = Annotated[
    Text, option("ORDER", "How to read a date such as 01/03/2024: DMY, MDY or YMD.")
]
Decimal = Annotated[Text, option("MARK", "The decimal mark in a number such as 1,234: '.' or ','.")]
Encoding = Annotated[Text, option("NAME", "The text encoding, such as cp1250. Default: detected.")]
Gate = Annotated[
    bool, typer.Option("--gate", help="Exit with status 3 if an alert rule is firing.")
]
Port = Annotated[
    int | None, option("N", "The port to listen on, or 0 for any free one. Default: 9464.")
]
SINCE_HELP = "The start of the range: a time such as 2026-03-01, or a duration ago such as 24h."
Since = Annotated[Text, option("TIME", SINCE_HELP)]
Until = Annotated[
    Text, option("TIME", "The end of the range, exclusive: a time, or a duration ago.")
]

# A command's parameters with these names are configuration keys: top-level, and under [fields].
_REPORT_KEYS = ("task", "positive", "threshold", "k", "window", "segments", "features")
_FORMAT_KEYS = ("timezone", "date_order", "decimal", "encoding")
_FIELD_KEYS = ("y_true", "y_pred", "y_score", "weight", "prior", "timestamp", "id")


def keys_of(context: typer.Context, file_keys: dict[str, Any] | None = None) -> dict[str, Any]:
    """The configuration keys that the command's flags stand for. They override `file_keys`."""
    keys = dict(file_keys or {})
    flags = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    keys |= {key: flags[key] for key in (*_REPORT_KEYS, *_FORMAT_KEYS) if key in flags}
    keys.setdefault("fields", {}).update({key: flags[key] for key in _FIELD_KEYS if key in flags})
    for table in ("labels", "reference"):
        if flags.get(table):
            keys.setdefault(table, {})["source"] = flags[table]
    if "levels" in flags:
        keys["levels"] = _levels(flags["levels"])
    if "where" in flags:
        keys.setdefault("predictions", {})["where"] = _conditions(flags["where"])
    return keys


def open_files(
    files: list[str], settings: "Config", output: Path | None, config: Path | None = None
) -> "tuple[Source, Source | None]":
    """The sources of the predictions and of any labels."""
    from streamkpi.config.schema import STANDARD_INPUT
    from streamkpi.connectors.files import FileSource
    from streamkpi.connectors.sources import source_at

    source = (
        source_at(files[0], settings, until_end=True) if len(files) == 1 else FileSource(*files)
    )
    address = settings.labels.source if settings.labels else None
    if address == STANDARD_INPUT and address in files:
        raise ConfigError("--labels: the labels and the predictions cannot both be standard input")
    check_output(output, [*files, config, *settings.inputs()])
    return source, source_at(address, settings, "labels", until_end=True) if address else None


def check_output(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Refuses an output that is one of the inputs, which are paths, folders or globs."""
    from streamkpi.connectors.files.listing import files_at

    if not output:
        return
    for pattern in map(str, filter(None, inputs)):
        matches = files_at(pattern)
        if output.resolve() in (Path(name).resolve() for name in [pattern, *matches]):
            raise ConfigError(f"--output would overwrite the input {output}")


def _levels(flag: str) -> list[float]:
    try:
        return list(map(float, flag.split(",")))
    except ValueError:
        raise ConfigError(
            f"--levels: expected numbers such as 0.1,0.9, got {shown(flag)}"
        ) from None


def _conditions(flags: list[str]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not (field and equals):
            raise ConfigError(f"--where: expected FIELD=VALUE, got {shown(flag)}")
        if conditions.setdefault(field, value) != value:
            raise ConfigError(f"--where: no record can have two values for {shown(field)}")
    return conditions
