"""A copy counts once under any name, and files that only begin alike each count."""

import gzip
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas as pd
import pytest
import zstandard

from streamkpi import Monitor, report
from streamkpi.connectors.files import FileSource, fingerprint
from support.commands import wait_until
from support.files import written
from support.records import as_csv, as_jsonl, predictions

RECORDS = predictions(1000)
COPIES = {
    "whole": lambda text: text,
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "partial": lambda text: text[: text.index(b"\n", len(text) // 2) + 1],
    "the first rows": lambda text: b"".join(text.splitlines(keepends=True)[:2]),
}


def read(result):
    events = result.to_dict()["events"]
    assert not events["rejected"]
    return events["read"]


def run(folder):
    with Monitor(state=folder / "s.db", predictions={"source": folder / "*.log"}) as monitor:
        monitor.run(until_end=True)
    assert "gaps" not in monitor.query().to_dict()
    return read(monitor.query())


@pytest.mark.parametrize("as_text", [as_csv, as_jsonl])
@pytest.mark.parametrize("name", ["a.log", "mine (1).log", "z.log"])
@pytest.mark.parametrize("kind", [*COPIES, "cut within a line"])
def test_a_report_counts_a_copy_once(tmp_path, as_text, name, kind):
    text = as_text(RECORDS[:300]).encode()
    original = written(tmp_path, text, "mine.log")
    copy = written(tmp_path, COPIES.get(kind, lambda text: text[:-500])(text), name)
    assert read(report(tmp_path / "*.log")) == 300
    assert read(report(FileSource(copy, original))) == 300


@pytest.mark.parametrize("is_deleted", [False, True])
@pytest.mark.parametrize("step", [1, -1], ids=["the original first", "the copy first"])
@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_known_in_a_later_call(tmp_path, kind, step, is_deleted):
    text = as_csv(RECORDS).encode()
    for name, content in [("original", text), ("copy", COPIES[kind](text))][::step]:
        with Monitor(state=tmp_path / "s.db") as monitor:
            monitor.consume(path := written(tmp_path, content, name))
        if is_deleted:
            path.unlink()
    assert read(monitor.query()) == 1000


@pytest.mark.parametrize("shared", [0, 1, 30, 298])
@pytest.mark.parametrize("own", [1, 2, 400])
def test_files_that_begin_alike_each_count(tmp_path, shared, own):
    first = written(tmp_path, as_csv(RECORDS[:300]), "log.csv")
    second = written(tmp_path, as_csv(RECORDS[:shared] + RECORDS[-own:]), "log (1).csv")
    for paths in ([first, second], [second, first]):
        with Monitor() as monitor:
            for path in paths:
                monitor.consume(path)
        assert read(monitor.query()) == read(report(FileSource(*paths))) == 300 + shared + own


def test_files_that_differ_in_one_label_each_count(tmp_path):
    written(tmp_path, as_csv(RECORDS), "a.csv")
    flipped = RECORDS[500] | {"y_true": 1 - RECORDS[500]["y_true"]}
    written(tmp_path, as_csv([*RECORDS[:500], flipped, *RECORDS[501:]]), "b.csv")
    assert read(report(tmp_path / "*.csv")) == 2000


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_few_bare_labels_may_be_equal_by_chance(tmp_path, write):
    for part in range(12):
        frame = pd.DataFrame({"y_true": [1, 0], "y_pred": [1, part % 2]})
        getattr(frame, write)(tmp_path / f"part-{part}", index=False)
    assert read(report(tmp_path / "part-*")) == 24


def test_parquet_files_are_told_apart_by_their_data(tmp_path):
    labels = pd.DataFrame({"y_true": [0, 1] * 200, "y_pred": [0, 1] * 200})
    labels.to_parquet(first := tmp_path / "a.log")
    labels.assign(y_pred=[1, 0] * 200).to_parquet(second := tmp_path / "b")
    with first.open("rb") as one, second.open("rb") as other:
        assert len({fingerprint.table_fingerprint(x)["footer"] for x in (one, other)}) == 1
    shutil.copy(first, tmp_path / "copy.log")
    assert run(tmp_path) == 400
    written(tmp_path, gzip.compress(first.read_bytes()), "zipped.log")
    first.unlink()
    second.rename(tmp_path / "b.log")
    assert run(tmp_path) == 800


def test_a_copy_of_a_log_that_has_been_replaced_is_still_known(tmp_path):
    log = written(tmp_path, as_jsonl(RECORDS[:100]), "live")
    with Monitor() as monitor:
        monitor.consume(log)
        monitor.consume(written(tmp_path, as_jsonl(RECORDS[100:150]), "live"), accept_gap=True)
        monitor.consume(written(tmp_path, as_jsonl(RECORDS[:70]), "restored"))
    assert read(monitor.query()) == 150


@pytest.mark.parametrize("write", ["to_csv", "to_parquet"])
def test_a_position_of_format_1_is_enough_to_know_a_copy(tmp_path, write):
    class Format1Source(FileSource):
        def batches(self, request):
            kept = {"offset", "line", "head", "tail", "row", "footer", "pattern"}
            for batch in super().batches(request):
                old = {
                    key: {x: at[x] for x in kept & set(at)} for key, at in batch.positions.items()
                }
                yield replace(batch, positions=old)

    getattr(pd.DataFrame(RECORDS), write)(log := tmp_path / "z.log")
    with Monitor(state=tmp_path / "s.db") as monitor:
        monitor.consume(Format1Source(log))
    shutil.copy(log, tmp_path / "a.log")
    assert run(tmp_path) == run(tmp_path) == 1000


def test_a_copy_that_is_written_beside_a_followed_log(tmp_path):
    text = as_jsonl(RECORDS).encode()
    with ThreadPoolExecutor(1) as pool, Monitor() as monitor:
        pool.submit(monitor.consume, FileSource(tmp_path / "*.log", follow=True))
        for step, end in enumerate([*range(999, len(text), len(text) // 5), len(text)]):
            ahead, behind = ["a.log", "b.log"][:: (-1) ** step]
            for name, size in ((behind, end - 500), (ahead, end)):
                with (tmp_path / name).open("ab") as file:
                    file.write(text[file.tell() : size])
            wait_until(lambda end=end: read(monitor.query()) >= text.count(b"\n", 0, end))
    assert read(monitor.query()) == 1000


@pytest.mark.parametrize("seed", range(12))
def test_the_count_does_not_depend_on_when_the_files_were_seen(tmp_path, seed):
    """Files grow, and are copied and renamed. Each that is not the start of another counts."""
    rng, fresh = random.Random(seed), iter(as_jsonl(RECORDS).splitlines(keepends=True))
    files = {written(tmp_path, "", "first.log"): []}
    for _ in range(25):
        path, new = rng.choice(list(files)), tmp_path / f"{rng.getrandbits(32):x}.log"
        action, lines = rng.choice(["grow", "grow", "copy", "copy a part", "rename"]), files[path]
        if action == "grow":
            lines += [next(fresh) for _ in range(rng.randint(1, 30))]
            path.write_text("".join(lines))
        elif action == "rename":
            files[path.rename(new)] = files.pop(path)
        else:
            files[new] = lines[: None if action == "copy" else rng.randint(0, len(lines))]
            new.write_text("".join(files[new]))
        if rng.random() < 0.4:
            run(tmp_path)
    texts = {"".join(lines) for lines in files.values()}
    longest = [text for text in texts if not any(x.startswith(text) for x in texts - {text})]
    assert run(tmp_path) == read(report(tmp_path / "*.log")) == "".join(longest).count("\n")
