"""A file's encoding is chosen once, from its start."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamkpi import Monitor, report
from streamkpi.connectors.files import streams
from support.files import written
from support.stores import rejects

# Among them are those that a guess by the look of the text takes for the wrong encoding.
WORDS = ["Köln", "é", "€5", "±§", "ÄÖÜß", "µg", "°C", "Ñ", "™", "½", "{x}", "a\x1b[0m"]


def counts(result):
    return {each["segment"]["word"]: each["metrics"]["count"] for each in result["segments"]}


@given(
    words=st.lists(st.sampled_from(WORDS), min_size=1, max_size=4, unique=True),
    repeats=st.sampled_from([1, 30]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]),
    row=st.sampled_from(["1,0.5,{}\n", '{{"y_true": 1, "y_score": 0.5, "word": "{}"}}\n']),
)
def test_text_reads_as_it_was_written(tmp_path_factory, words, repeats, encoding, row):
    words = [word for word in words if word.isprintable() or row[0] == "1"] or ["a"]
    text = "y_true,y_score,word\n" * (row[0] == "1") + "".join(map(row.format, words * repeats))
    path = written(tmp_path_factory.getbasetemp(), text.encode(encoding), "encoded")
    assert counts(report(path, segments=["word"]).to_dict()) == dict.fromkeys(words, repeats)


def test_a_later_row_is_rejected_only_if_a_wanted_field_does_not_decode(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "ENCODING_SAMPLE", 100)
    start = "y_true,y_score,word,note\n" + "1,0.5,a,b\n" * 20 + "1,0.5,é,b\n"
    path = written(tmp_path, start.encode() + b"1,0.5,a,\xe9\n1,0.5,\xe9,b\n1,\xe9\n")
    with Monitor(state=tmp_path / "s.db", segments=["word"]) as monitor:
        monitor.consume(path)
    assert counts(monitor.query().to_dict()) == {"a": 21, "é": 1}
    assert [(x[0][-2:], "option encoding" in x[1]) for x in rejects(monitor.config)] == [
        ("24", True),
        ("25", True),
    ]


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk"])
def test_a_characters_second_byte_is_no_delimiter_and_a_restart_finds_its_place(tmp_path, encoding):
    word = {"shift_jis": "ポ", "gbk": "亅"}[encoding]
    for count in (3, 5):
        text = f"y_true|y_score|word|{word}\n" + f"1|0.5|{word}|\n" * count
        with Monitor(state=tmp_path / "s.db", segments=["word"], encoding=encoding) as monitor:
            monitor.consume(written(tmp_path, text.encode(encoding)))
        assert counts(monitor.query().to_dict()) == {word: count}
