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

Toml = Annotated[Path, typer.Argument(metavar="TOML", help="The monitor's configuration.")]
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="CSV, JSON, Parquet, Excel or a folder; - for stdin."),
]
_FORMAT_OPTION = typer.Option("--format", help="How to write the result.")
Format = Annotated[Literal["text", "json"], _FORMAT_OPTION]
PageFormat = Annotated[Literal["text", "json", "html"], _FORMAT_OPTION]
ReportFormat = Annotated[Literal["text", "json", "html", "csv", "parquet"], _FORMAT_OPTION]
TABLE_FORMATS = ("csv", "parquet")
Output = Annotated[Path | None, option("PATH", "Write to this file.")]
TASK_OPTION = option("TASK", "binary, multiclass, multilabel, regression, quantile or ranking.")
Task = Annotated[Text, TASK_OPTION]
YTrue = Annotated[Text, option("FIELD", "The true label or value.")]
YPred = Annotated[Text, option("FIELD", "The predicted label or value. Quantile: p10,p90 or 'q*'.")]
YScore = Annotated[
    Text, option("FIELD", "The positive class's score. Multiclass: a mapping, cat,dog or 'p_*'.")
]
Weight = Annotated[Text, option("FIELD", "Each event's weight.")]
Positive = Annotated[Text, option("LABEL", "The positive class.")]
Threshold = Annotated[float | None, option("X", "The least positive score (0.5).")]
K = Annotated[int | None, option("N", "Ranking: how many ranks count (10).", "--k")]
Levels = Annotated[Text, option("LIST", "Quantile: the levels to score, as in 0.1,0.5,0.9.")]
Timestamp = Annotated[Text, option("FIELD", "The event's time.")]
Labels = Annotated[Text, option("FILE", "Labels that come apart, joined by id.")]
Ids = Annotated[Texts, option("FIELD", "Identifies a prediction. Repeatable.")]
Where = Annotated[Texts, option("FIELD=VALUE", "Keep only such records.")]
Timezone = Annotated[Text, option("ZONE", "Of times that name none (UTC).")]
DateOrder = Annotated[Text, option("ORDER", "DMY, MDY or YMD, for 01/03/2024.")]
Decimal = Annotated[Text, option("MARK", ". or , for 1,234.")]
Encoding = Annotated[Text, option("NAME", "Of text, such as cp1250 (detected).")]
Gate = Annotated[bool, typer.Option("--gate", help="Exit with 3 if a rule is firing.")]
Port = Annotated[int | None, option("N", "The server's port (9464). 0 takes any free one.")]
Since = Annotated[Text, option("T", "A time, or a duration such as 24h.")]
Until = Annotated[Text, option("T", "Likewise. The range leaves this instant out.")]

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
        raise ConfigError("--labels: standard input cannot give the predictions too")
    reference = settings.reference.source if settings.reference else None
    check_output(output, [*files, address, reference, config, settings.state])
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
