"""Shows a running monitor: a live table on a terminal, and log lines elsewhere."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence

from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from streamkpi.api.monitor import Monitor
from streamkpi.cli.terminal import status_console
from streamkpi.errors import counted, printable
from streamkpi.outputs.text.formatting import number
from streamkpi.outputs.text.summary import windows_table
from streamkpi.state.windows import Windowing
from streamkpi.times import format_duration

_SECONDS_BETWEEN_FRAMES = 0.5
_SECONDS_BETWEEN_LINES = 10
_MAX_WINDOWS = 16
_MOST_NAMED = 5

log = logging.getLogger("streamkpi")


class Display:
    """`wait(seconds)` blocks for at most that long, and returns whether the run has ended."""

    def __init__(self, monitor: Monitor, wait: Callable[[float], bool]) -> None:
        self._monitor, self._wait = monitor, wait
        self._config = monitor.config
        self._window = Windowing.of(self._config).length
        self._read_counts = deque([(monitor.progress().opened_at, 0)], maxlen=8)

    def show(self) -> None:
        if not status_console.is_terminal or status_console.is_dumb_terminal:
            while not self._wait(_SECONDS_BETWEEN_LINES):
                self.log_line()
            return
        with Live(
            self._frame(), console=status_console, auto_refresh=False, transient=True
        ) as live:
            draw_seconds = 0.0
            # With thousands of classes a frame is slow, and must not hold up the reading.
            while not self._wait(max(_SECONDS_BETWEEN_FRAMES, 10 * draw_seconds)):
                start = time.thread_time()
                live.update(self._frame(), refresh=True)
                draw_seconds = time.thread_time() - start

    def log_line(self) -> None:
        line, headlines = self._status_line(), self._config.shown_task.headlines
        for window in self._monitor.latest_windows(1):
            metrics = window["metrics"]
            line += f"; window {window['start']} count={metrics['count']} "
            if self._config.labels:
                share = number(window["coverage"])
                line += f"label_coverage={share} mature={window['mature']} ".lower()
            line += " ".join(f"{name}={number(metrics[name])}" for name in headlines)
        log.info("%s", line)

    def _frame(self) -> RenderableType:
        status = Text.assemble((printable(self._config.name), "bold"), "  ", self._status_line())
        windows = self._monitor.latest_windows(max(min(status_console.height - 8, _MAX_WINDOWS), 1))
        names, zone = self._config.shown_task.headlines, self._config.shown_zone
        table = windows_table(names, windows, zone) if windows else Text("No events yet.")
        rules = self._monitor.firing_rules()[:3]
        firing = [Text(f"Firing: {printable(name)}", "bold red") for name in rules]
        return Group(status, *firing, Text(), table)

    def _status_line(self) -> str:
        read, rejected, latest, rules_lag, _ = self._monitor.progress()
        then, before = self._read_counts[0]
        self._read_counts.append((time.monotonic(), read))
        rate = (read - before) / max(time.monotonic() - then, 1e-3)
        status = f"{read:,} read, {rejected:,} rejected, {rate:,.0f}/s"
        for side, batch in sorted(latest.items(), reverse=True):
            which = f"{side}: " if self._config.labels else ""
            if batch.is_unavailable:
                status += f", {which}no answer from the source"
            elif batch.total:
                behind = batch.total - batch.done
                lag = f"{behind:,} {batch.unit} behind" if behind else "caught up"
                status += f", {which}{lag}"
        if rules_lag > self._window:
            status += f", rules {format_duration(rules_lag)} behind"
        return status


class FleetDisplay:
    """One log line now and then, for all the models."""

    def __init__(
        self, monitors: Sequence[Monitor], failed: Sequence[str], wait: Callable[[float], bool]
    ) -> None:
        self._monitors, self._failed, self._wait = monitors, failed, wait

    def show(self) -> None:
        while not self._wait(_SECONDS_BETWEEN_LINES):
            progress = {each.config.name: each.progress() for each in self._monitors}
            read, rejected = (
                sum(x.read for x in progress.values()),
                sum(x.rejected for x in progress.values()),
            )
            line = (
                f"{counted(len(progress), 'model')} running, {read:,} read, {rejected:,} rejected"
            )
            groups = {
                "behind": [
                    name for name, x in progress.items() if any(y.behind for y in x.latest.values())
                ],
                "no answer from the source": [
                    name
                    for name, x in progress.items()
                    if any(y.is_unavailable for y in x.latest.values())
                ],
                "firing": [each.config.name for each in self._monitors if each.firing_rules()],
                "failed": self._failed,
            }
            for state, names in groups.items():
                more = f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
                line += f"; {state}: {', '.join(names[:_MOST_NAMED])}{more}" * bool(names)
            log.info("%s", line)
