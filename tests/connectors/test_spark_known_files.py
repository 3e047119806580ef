"""What the driver remembers of the files that Spark has read."""

from contextlib import closing

from streamkpi.config.validation import make_config
from streamkpi.connectors.spark.known_files import Listing, fingerprint
from streamkpi.engine.distributed.driver import DriverEngine
from streamkpi.store.store import Store
from streamkpi.times import DAY


def test_a_file_is_forgotten_once_it_has_been_gone_for_30_days(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for name in ("stays", "returns", "goes", "moves"):
        (logs / name).write_text(f'{{"id": "{name}", "y_true": 1}}\n')
    patterns = {"predictions": f"{logs}/*"}

    def known_on(day):
        engine = DriverEngine(store)  # as after a restart
        engine.note_files(Listing(patterns, engine.files).update(day * DAY))
        engine.checkpoint()
        assert engine.files.keys() == DriverEngine(store).files.keys()
        return {name.removeprefix(f"{logs}/") for name in engine.files}

    with closing(Store(make_config({"state": tmp_path / "s.db"}), writing=True)) as store:
        first = DriverEngine(store)
        first.note_files({x.name: fingerprint(x) for x in Listing(patterns, {}).unread()})
        first.checkpoint()
        (logs / "goes").unlink()
        (logs / "moves").rename(logs / "moved")
        (logs / "returns").rename(tmp_path / "returns")
        assert known_on(1) == known_on(31) == {"stays", "returns", "goes", "moves", "moved"}
        (tmp_path / "returns").rename(logs / "returns")
        assert known_on(32) == {"stays", "returns", "moved"}
        (logs / "returns").unlink()
        assert known_on(33) == {"stays", "returns", "moved"}
        assert known_on(64) == {"stays", "moved"}
        assert Listing(patterns, DriverEngine(store).files).skipped() == [f"{logs}/moved"]
