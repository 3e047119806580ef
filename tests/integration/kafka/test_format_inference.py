"""A topic whose times fit more than one format."""

import pytest

from streamkpi import ConfigError, Monitor, report
from streamkpi.connectors.kafka import KafkaSource
from support.compare import assert_close
from support.timestamps import EARLY, reformatted
from support.topics import produce


def test_an_ambiguous_topic_stops_and_loses_nothing(broker, topic, tmp_path):
    produce(broker, topic, reformatted("%d/%m/%Y %R", EARLY), partition=0)
    source = KafkaSource(broker.url(topic), until_end=True)
    with (
        Monitor(state=tmp_path / "s.db") as monitor,
        pytest.raises(ConfigError, match="date_order"),
    ):
        monitor.consume(source)
    with Monitor(state=tmp_path / "s.db", date_order="DMY") as monitor:
        monitor.consume(source)
    assert_close(monitor.query().to_dict(), report(EARLY, window="1h").to_dict())
