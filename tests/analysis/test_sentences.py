"""The sentence for each kind of cause."""

import pytest

from streamkpi.analysis.causes.finding import Cause
from streamkpi.analysis.causes.sentences import Subject, with_summaries


@pytest.mark.parametrize(
    ("kind", "shares", "words"),
    [
        ("decline", (0.3, 0.4), "the error rate went from 10.0% to 72.0%, in 40.0% of the events"),
        ("shift", (0.3, 0.4), "these events went from 30.0% to 40.0% of the traffic"),
        ("mix", (0.3, 0.4), "40.0% of the traffic, and their error rate was already 10.0%"),
        ("new", (0, 0.4), "new. They are 40.0% of the traffic, and their error rate is 72.0%"),
        ("new", (None, None), "new. Their error rate is 72.0%, against 10.0% for the others"),
    ],
)
def test_a_sentence_names_the_slice_and_gives_its_figures(kind, shares, words):
    cause = Cause("amount", "120 or more", kind, 1, 0.1, 0.72, *shares, range=(120, None))
    (described,) = with_summaries([cause], Subject("error rate"))
    assert described.summary.startswith("amount is 120 or more: ")
    assert described.summary.endswith(f"{words}.")
