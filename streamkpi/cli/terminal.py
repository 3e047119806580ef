"""Results go to standard output; progress and warnings go to standard error."""

import codecs
import io
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from streamkpi.cli.flags import TABLE_FORMATS
from streamkpi.errors import ConfigError, SourceError, counted, printable
from streamkpi.ingest.source import Batch, OnBatch
from streamkpi.metrics.base import Figures
from streamkpi.outputs.export import FlatTable, csv_lines, write_parquet
from streamkpi.outputs.report import Report
from streamkpi.outputs.text.formatting import as_plain_text
from streamkpi.outputs.text.summary import render

status_console = Console(stderr=True)
_NOT_FOR_A_TERMINAL = "Parquet is not for a terminal: give --output FILE, or redirect the output"


class _ConsoleLogHandler(logging.Handler):
    """Logs through the console, so that lines land above a live display and not inside it."""

    def emit(self, record: logging.LogRecord) -> None:
        line = self.format(record) if record.exc_info else printable(self.format(record))
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        status_console.print(Text(line, style), soft_wrap=True)


def start_logging(*, timed: bool) -> None:
    formatter = logging.Formatter(
        "%(asctime)s %(levelname)s %(message)s" if timed else "%(message)s", "%Y-%m-%dT%H:%M:%SZ"
    )
    formatter.converter = time.gmtime
    handler = _ConsoleLogHandler()
    handler.setFormatter(formatter)
    logger = logging.getLogger("streamkpi")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO if timed else logging.WARNING)


@contextmanager
def progress_bar(name: str) -> Iterator[OnBatch]:
    start_logging(timed=False)
    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[records]:,} records"),
        TimeRemainingColumn(),
        console=status_console,
        transient=True,
        disable=not status_console.is_terminal,
    )
    task = progress.add_task(printable(name)[-30:], total=None, records=0)

    def on_batch(batch: Batch) -> None:
        records = progress.tasks[0].fields["records"] + batch.size
        progress.update(task, completed=batch.done, total=batch.total, records=records)

    with progress:
        yield on_batch


def check_destination(output_format: str, path: Path | None) -> None:
    """Refuses Parquet on a terminal before any work is done."""
    if output_format == "parquet" and not path and sys.stdout.isatty():
        raise ConfigError(_NOT_FOR_A_TERMINAL)


def write_report(report: Report, output_format: str, path: Path | None = None) -> None:
    if output_format in TABLE_FORMATS:
        _write_table(report.flattened(), output_format, path)
        for name, events in report.summary.get("custom", {}).items():  # a table has no notes
            if missed := events["left_out"] + events["uncovered"]:
                logging.getLogger("streamkpi").warning(
                    "%s leaves out %s. The text format says why.", name, counted(missed, "event")
                )
        return
    draw = partial(render, zone=report.zone)
    write_figures(report.summary, draw, output_format, path, lambda _: report.to_html())


def write_figures(
    figures: Figures,
    render: Callable[[Figures], RenderableType],
    output_format: str,
    path: Path | None = None,
    page: Callable[[Figures], str] | None = None,
) -> None:
    if output_format == "json":
        write_text(json.dumps(figures, indent=2, allow_nan=False) + "\n", path)
    elif output_format == "html" and page:
        write_text(page(figures) + "\n", path)
    elif not path and sys.stdout.isatty():
        _set_encoding()
        Console().print(render(figures))
    else:
        write_text(as_plain_text(render(figures)) + "\n", path)


def write_text(text: str, path: Path | None = None) -> None:
    _set_encoding()
    with _write_errors(path):
        if path:
            path.write_text(text, encoding="utf-8")
        else:
            sys.stdout.write(text)
            sys.stdout.flush()


def require_usable(report: Report, source: str) -> None:
    events, count = report.summary["events"], report.summary["metrics"]["count"]
    counts = ", ".join(f"{events[kind]:,} {kind}" for kind in ("read", "rejected", "filtered"))
    if not count + events["unlabelled"] + events["pending"] + events["expired"]:
        raise SourceError(f"no usable record in {source}: {counts}")
    if events["rejected"] and events.get("matched") == events["unmatched"] == 0:
        raise SourceError(f"no usable label for {source}: {counts}")


def _write_table(table: FlatTable, output_format: str, path: Path | None) -> None:
    """As bytes, so that neither the locale nor the platform's line ending changes a value."""
    with _write_errors(path), path.open("wb") if path else nullcontext(sys.stdout.buffer) as file:
        if output_format == "csv":
            lines = csv_lines(table)
            if file.isatty():  # a segment's value may hold a control sequence
                lines = (printable(line.removesuffix("\r\n")) + "\n" for line in lines)
            file.writelines(map(str.encode, lines))
        elif file.isatty():  # --output may name one
            raise ConfigError(_NOT_FOR_A_TERMINAL)
        else:
            write_parquet(table, file)
        file.flush()


@contextmanager
def _write_errors(path: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"error: cannot write {path or 'the result'}: {error.strerror}", file=sys.stderr)
        sys.exit(1)


def _set_encoding() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # ASCII means that no locale is set, not that the reader wants less.
        encoding = "utf-8" if codecs.lookup(sys.stdout.encoding).name == "ascii" else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
