"""The same records give the same alerts, in any batches and across restarts."""

from streamkpi import Monitor
from support.alerts import spans
from support.messy_stream import RULES, messy


def test_batch_sizes_and_restarts(tmp_path):
    records = messy()

    def judged(name, batch, batches_a_run):
        keys = {"segments": ["country"], "alerts": RULES, "state": tmp_path / name}
        for first in range(0, len(records), batch * batches_a_run):
            with Monitor(**keys) as monitor:
                for at in range(first, first + batch * batches_a_run, batch):
                    monitor.consume(records[at : at + batch])
        return monitor.query()

    whole = judged("whole", len(records), 1)
    assert {name for name, *_ in spans(whole)} == {rule["name"] for rule in RULES}
    assert "came out of order" in str(whole)
    for pieces in (judged("small", 67, 25), judged("large", 1500, 1)):
        assert pieces.to_dict()["alerts"] == whole.to_dict()["alerts"]
