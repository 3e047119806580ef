"""The driver's view of the executors' join: its progress, and its orders for the next batch."""

from streamkpi.engine.distributed.driver_state import DRIVER, DriverState, JoinContext
from streamkpi.join.interface import Join
from streamkpi.state.checkpoint import Delta, StateReader
from streamkpi.state.clock import DUE_BEFORE, MATURE_BEFORE
from streamkpi.state.watermark import Watermark
from streamkpi.times import NO_TIME


class ExecutorsJoin(Join):
    def __init__(self, state: StateReader, watermark: Watermark) -> None:
        self._watermark, self.progress = watermark, state.get(DRIVER).join
        self._due_before, self._mature_before = map(state.get, (DUE_BEFORE, MATURE_BEFORE))

    @property
    def mature_before(self) -> int:
        return self._mature_before

    @property
    def final_before(self) -> int:
        return min(self._mature_before, self.progress.first_pending)

    @property
    def latest_label_window(self) -> int | None:
        return None if self.progress.last_logged == NO_TIME else self.progress.last_logged

    @property
    def label_panes_before(self) -> int:
        return self.progress.first_logged

    @property
    def has_work(self) -> bool:
        """Whether a batch would change anything, even without records."""
        progress, watermark = self.progress, self._watermark
        return (
            bool(progress.corrected or progress.swept - progress.held)
            or watermark.due_before() > min(self._mature_before, progress.first_unswept)
            or watermark.labels_due_before() > progress.first_label
            or watermark.closed_before() > progress.first_logged
        )

    def context(self, driver: DriverState, *, may_expire: bool) -> JoinContext:
        watermark, progress = self._watermark, self.progress
        return JoinContext(
            token=driver.token,
            buckets=driver.buckets,
            released=driver.released if driver.batch < 0 else None,
            labels_keep_up=watermark.labels_keep_up,
            due_before=watermark.due_before() if may_expire else NO_TIME,
            labels_due_before=watermark.labels_due_before(),
            discarded=progress.corrected,
            finalised=progress.swept - progress.held,
        )

    def update(self, context: JoinContext, delta: Delta) -> None:
        """Call it after a batch, once its panes are in the delta and `progress` is set."""
        delta.discarded |= context.discarded
        delta.finalised |= context.finalised
        if context.due_before > self._due_before:
            self._due_before = context.due_before
            delta.set(DUE_BEFORE, self._due_before)
        # A window is not mature while its panes lack a correction.
        if (end := min([self._due_before, *self.progress.corrected])) > self._mature_before:
            self._mature_before = end
            delta.set(MATURE_BEFORE, end)
