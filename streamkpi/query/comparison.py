"""The champion against the challenger, over a range of windows."""

from typing import Any

from streamkpi.config.schema import Config
from streamkpi.errors import counted, shown
from streamkpi.state.panes import OVERALL, Extra, Pane


class Contest:
    """The champion against the challenger, over a range of windows."""

    def __init__(self, config: Config) -> None:
        self._config, self._field = config, config.fields.challenger or ""
        self._total = Pane.empty(config, OVERALL).comparison(self._field) if self._field else None
        self.needs = Extra.COMPARISONS if self._field else Extra.NONE

    def take(self, start: int, window: Pane, *, is_counted: bool) -> dict[str, Any]:
        """The window's own figures."""
        if not (is_counted and self._total and (own := window.comparisons.get(self._field))):
            return {}
        self._total.merge_window(own, start if self._config.window else None)
        return {"comparison": own.sides()}

    def figures(self, events: int) -> dict[str, Any]:
        if not self._total:
            return {}
        figures = self._total.result()
        if left_out := events - figures["baseline"]["metrics"]["count"]:
            figures["notes"].append(
                f"The comparison leaves out {counted(left_out, 'event')} without a usable "
                f"{shown(self._field)}, for both models."
            )
        return {"comparison": figures}

    def notes(self) -> list[str]:
        """Its figures have their own."""
        return []
