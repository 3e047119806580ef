"""A frozen store resumes its topic."""

from contextlib import closing

from frozen import EVENTS, HALF, HOME, archives, kafka_topic
from streamkpi import BinaryMetrics
from streamkpi.state.progress import POSITIONS
from streamkpi.store.store import Store
from support.compare import assert_close
from support.stores import config_of, positions


def test_it_reads_on_from_its_offsets_and_keeps_its_gap(broker, tmp_path):
    folder = archives.unpack(HOME / "stores_2" / "kafka.tar.xz", tmp_path / "frozen")
    kafka_topic.create(broker)
    kafka_topic.send(broker, 0, len(EVENTS))
    # Each broker draws its topics' ids, so the store is given this one's.
    kafka_topic.run(broker, tmp_path)
    key = f"kafka:{kafka_topic.TOPIC}"
    new, old = (config_of(**kafka_topic.keys_for(broker, each)) for each in (tmp_path, folder))
    assert positions(old)[f"{key}:0"] == HALF // 2
    with closing(Store(old, writing=True)) as store:
        store.state.write(POSITIONS["predictions"], {key: positions(new)[key]})

    result, expected = kafka_topic.run(broker, folder), BinaryMetrics()
    for event in kafka_topic.counted():
        expected.update(event["truth"], event["score"])
    assert_close(result["metrics"], expected.result(), 1e-9)
    assert len(result["gaps"]) == 1
