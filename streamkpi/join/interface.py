"""All that the engine and the rules know of the label join, wherever it runs."""

from streamkpi.ingest.events import Events
from streamkpi.ingest.parsing.ids import Ids
from streamkpi.ingest.validation.labels import ValidatedLabels
from streamkpi.state.checkpoint import Checkpointed, Delta
from streamkpi.times import END_OF_TIME


class Join(Checkpointed):
    """The base class does nothing, and serves a monitor whose records carry their own labels.

    Each method that returns a flag does a short step of work between two checkpoints, and returns
    False if there was none to do. All else must have been saved before.
    """

    @property
    def mature_before(self) -> int:
        """The windows that start before this have all the labels that they will get."""
        return END_OF_TIME

    @property
    def final_before(self) -> int:
        """The windows that start before this also have all their labels in their final panes."""
        return self.mature_before

    @property
    def latest_label_window(self) -> int | None:
        """The last window of label time that has a match waiting for the rules."""
        return None

    @property
    def label_panes_before(self) -> int:
        """The windows of label time that start before this have all their matches in panes."""
        return END_OF_TIME

    def add_predictions(self, events: Events, join_ids: Ids, ids: Ids, delta: Delta) -> Events:
        """Keeps them until their labels come, and returns those that are not repeats."""
        return events

    def add_labels(self, labels: ValidatedLabels, delta: Delta) -> None:
        """Matches them, or keeps them until their predictions come."""

    def end_every_wait(self, delta: Delta) -> None:
        """For a report whose labels are all there will be."""

    def advance(self, delta: Delta) -> None:
        """Finds the predictions whose wait is over, by the watermark."""

    def expire(self, delta: Delta) -> bool:
        """Takes those predictions out, and makes their windows final."""
        return False

    def aggregate(self, delta: Delta) -> bool:
        """Adds matches to provisional panes, which only makes queries quicker."""
        return False

    def aggregate_label_time(self, delta: Delta) -> bool:
        """Adds the matches of closed windows of label time to the panes that the rules read."""
        return False
