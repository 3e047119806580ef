"""Session windows: the runs of events without a long pause, in whatever order they are read."""

import numpy as np
from numpy.typing import NDArray

Session = tuple[int, int]  # the times of its first and last events


def with_times(sessions: list[Session], times: NDArray[np.int64], pause: int) -> list[Session]:
    """The sessions once these events are added. More than `pause` lies between any two."""
    known = np.array(sessions, np.int64).reshape(-1, 2)
    firsts, lasts = (np.sort(np.concatenate((edges, times))) for edges in known.T)
    gaps = np.flatnonzero(firsts[1:] - lasts[:-1] > pause)
    return list(zip(firsts[[0, *gaps + 1]].tolist(), lasts[[*gaps, -1]].tolist(), strict=True))
