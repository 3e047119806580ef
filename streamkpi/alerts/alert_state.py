"""An alert's transitions between ok, pending and firing. One episode is one alert."""

import msgspec


class AlertState(msgspec.Struct, array_like=True):
    """A window without data is not evaluated, and so changes nothing."""

    opened: int | None = None  # set while it fires
    turned: int | None = None  # since when the evaluations have contradicted the state

    @property
    def state(self) -> str:
        if self.opened is not None:
            return "firing"
        return "ok" if self.turned is None else "pending"

    def breach(self, time: int, lasting: int = 0) -> bool:
        """Records a breach. Returns True if it has lasted for `lasting`, and so opens the alert."""
        if self.opened is not None:
            self.turned = None
        elif self._has_lasted(time, lasting):
            self.opened, self.turned = time, None
            return True
        return False

    def recover(self, time: int, lasting: int = 0) -> int | None:
        """Records a good window. If that resolves the alert, returns when the recovery began."""
        if self.opened is not None and not self._has_lasted(time, lasting):
            return None
        began = None if self.opened is None else self.turned
        self.opened = self.turned = None
        return began

    def _has_lasted(self, time: int, lasting: int) -> bool:
        if self.turned is None:
            self.turned = time
        return time - self.turned >= lasting
