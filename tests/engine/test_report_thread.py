"""One batch is counted while the next is read, and a caller never notices."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from streamkpi import Monitor, report


def monitored(records, **keys):
    with Monitor(**keys) as monitor:
        monitor.consume(records)
        return monitor.query()


@pytest.mark.parametrize("read", [report, monitored])
@pytest.mark.parametrize("rows", [100, 20_000])
def test_a_stream_may_fill_the_same_memory_again(read, rows):
    truth, guess = np.empty(rows), np.empty(rows)

    def tables():
        for number in range(30):
            truth[:], guess[:] = number, 2 * number
            yield pa.record_batch({"y_true": truth, "y_pred": guess})

    schema = pa.schema({"y_true": pa.float64(), "y_pred": pa.float64()})
    result = read(pa.RecordBatchReader.from_batches(schema, tables()), task="regression")
    assert result.to_dict()["metrics"]["mae"] == 14.5


def test_a_report_after_the_main_thread_has_ended():
    script = """if True:
        import atexit, streamkpi
        def count():
            print(streamkpi.report([{"y_true": 1, "y_score": 0.3}]).to_dict()["metrics"]["count"])
        count()
        atexit.register(count)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["1", "1"]
