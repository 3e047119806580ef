import subprocess
import sys
import threading

import pytest

from streamkpi.threads import map_on_two_threads, use_while_reading


@pytest.mark.parametrize("count", [0, 1, 2, 1000])
def test_results_keep_their_order(count):
    assert map_on_two_threads(str, range(count)) == [str(at) for at in range(count)]


def test_two_items_run_at_once():
    both = threading.Barrier(2, timeout=30)
    assert sorted(map_on_two_threads(lambda _: both.wait(), "ab")) == [0, 1]


def test_the_first_items_error_is_raised_once_the_work_has_stopped():
    both, started = threading.Barrier(2, timeout=30), []

    def fail(item):
        started.append(item)
        both.wait()
        raise IndexError(item)

    with pytest.raises(IndexError, match="a"):
        map_on_two_threads(fail, "abcd")
    assert sorted(started) == ["a", "b"]


def test_each_item_is_used_in_order_while_the_next_is_read():
    both, used = threading.Barrier(2, timeout=30), []

    def read():
        for item in range(5):
            yield item
            both.wait()

    use_while_reading(lambda item: used.append((both.wait(), item)[1]), read())
    assert used == [0, 1, 2, 3, 4]


def test_it_works_while_python_exits():
    script = (
        "import atexit; from streamkpi.threads import map_on_two_threads\n"
        "atexit.register(lambda: print(map_on_two_threads(abs, [-1, -2])))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 2]\n"
