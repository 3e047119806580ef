"""A store that has read two partitions of a topic, and has accepted a gap in one of them."""

from tempfile import TemporaryDirectory

from kafka import TopicPartition

from broker import Broker
from frozen import EVENTS, HALF, START
from streamkpi import Monitor
from support.topics import produce

TOPIC = "frozen-scores"
LOST = 10  # of the first partition's records
_READ_BEFORE_THE_GAP = 100


def create(broker):
    with broker.admin() as admin:
        admin.create_topics({TOPIC: {"num_partitions": 2}}, wait_for_metadata=True)


def send(broker, first, stop):
    for partition in (0, 1):
        events = EVENTS[first + partition : stop : 2]
        records = (event | {"timestamp": START + 60 * event["at"]} for event in events)
        produce(broker, TOPIC, records, partition=partition)


def keys_for(broker, folder):
    return {
        "state": folder / "store.sqlite",
        "window": "1h",
        "fields": {"y_true": "truth", "y_score": "score"},
        "predictions": {"source": broker.url(TOPIC)},
    }


def run(broker, folder, **flags):
    with Monitor(**keys_for(broker, folder)) as monitor:
        monitor.run(until_end=True, **flags)
        return monitor.query().to_dict()


def counted():
    """The events that a monitor has once it has read to the end."""
    lost = range(_READ_BEFORE_THE_GAP, _READ_BEFORE_THE_GAP + 2 * LOST, 2)
    return [event for event in EVENTS if event["at"] not in lost]


def write(folder):
    with TemporaryDirectory() as home, Broker(home) as broker:
        create(broker)
        send(broker, 0, _READ_BEFORE_THE_GAP)
        run(broker, folder)
        send(broker, _READ_BEFORE_THE_GAP, HALF)
        with broker.admin() as admin:
            admin.delete_records({TopicPartition(TOPIC, 0): _READ_BEFORE_THE_GAP // 2 + LOST})
        run(broker, folder, accept_gap=True)
