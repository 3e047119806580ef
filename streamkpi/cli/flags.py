"""The flags that several commands share, and the configuration's keys that they stand for."""

from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streamkpi.errors import ConfigError, shown

if TYPE_CHECKING:
    from streamkpi.config.schema import Config
    from streamkpi.ingest.source import Source


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


class PageFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    HTML = "html"


def option(metavar: str, description: str) -> Any:
    return typer.Option(metavar=metavar, help=description, show_default=False)


Text = str | None
Texts = list[str] | None

Toml = Annotated[Path, typer.Argument(metavar="TOML", help="The monitor's configuration.")]
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="CSV, JSON or Parquet; gzip or zstd; - for stdin."),
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to write the result.")]
PageFormatOption = Annotated[PageFormat, typer.Option("--format", help="How to write the result.")]
Output = Annotated[Path | None, option("PATH", "Write to this file.")]
Task = Annotated[Text, option("TASK", "binary, multiclass, multilabel or regression.")]
YTrue = Annotated[Text, option("FIELD", "The true label or value.")]
YPred = Annotated[Text, option("FIELD", "The predicted label or value.")]
YScore = Annotated[
    Text, option("FIELD", "The positive class's score. Multiclass: a mapping, cat,dog or 'p_*'.")
]
Weight = Annotated[Text, option("FIELD", "Each event's weight.")]
Positive = Annotated[Text, option("LABEL", "The positive class.")]
Threshold = Annotated[float | None, option("X", "The least positive score (0.5).")]
Timestamp = Annotated[Text, option("FIELD", "The event's time.")]
Labels = Annotated[Text, option("FILE", "Labels that come apart, joined by id.")]
Ids = Annotated[
    Texts, typer.Option("--id", metavar="FIELD", help="Identifies a prediction. Repeatable.")
]
Where = Annotated[Texts, option("FIELD=VALUE", "Keep only such records.")]
Timezone = Annotated[Text, option("ZONE", "Of times that name none (UTC).")]
DateOrder = Annotated[Text, option("ORDER", "DMY, MDY or YMD, for 01/03/2024.")]
Decimal = Annotated[Text, option("MARK", ". or , for 1,234.")]
Encoding = Annotated[Text, option("NAME", "Of text that is not UTF-8 (cp1252).")]
Port = Annotated[int | None, option("N", "The server's port (9464). 0 takes any free one.")]
Since = Annotated[Text, option("T", "A time, or a duration such as 24h.")]
Until = Annotated[Text, option("T", "Likewise. The range leaves this instant out.")]

_TOP = {
    **{name: name for name in ("task", "positive", "threshold", "window")},
    **{name: name for name in ("timezone", "date_order", "decimal", "encoding")},
    "segment": "segments",
    "feature": "features",
}
_FIELDS = {
    **{name: name for name in ("y_true", "y_pred", "y_score", "weight", "prior", "timestamp")},
    "ids": "id",
}


def keys_of(context: typer.Context, keys: dict[str, Any] | None = None) -> dict[str, Any]:
    """The keys that the command's flags give, over those of a file."""
    flags = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    keys = (keys or {}) | {key: flags[name] for name, key in _TOP.items() if name in flags}
    fields = {key: flags[name] for name, key in _FIELDS.items() if name in flags}
    keys.setdefault("fields", {}).update(fields)
    if flags.get("labels"):
        keys.setdefault("labels", {})["source"] = flags["labels"]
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
    labels = source_at(address, settings, until_end=True) if address else None
    inputs = [config] if config else []
    for each in (source, labels):
        inputs += each._files() if isinstance(each, FileSource) else []
    check_output(output, [*inputs, settings.state])
    return source, labels


def check_output(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    if output and output.resolve() in (Path(path).resolve() for path in inputs if path):
        raise ConfigError(f"--output would overwrite the input {output}")


def _conditions(flags: list[str]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for flag in flags:
        field, equals, value = flag.partition("=")
        if not (field and equals):
            raise ConfigError(f"--where: expected FIELD=VALUE, got {shown(flag)}")
        if conditions.setdefault(field, value) != value:
            raise ConfigError(f"--where: no record can have two values for {shown(field)}")
    return conditions
