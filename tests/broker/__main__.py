"""`make kafka`: a broker on 127.0.0.1:9092 until Ctrl-C. Its topics go when it stops."""

import contextlib
import os
import signal
import socket
import sys
import tempfile

from broker import Broker, missing_tools

port = int(os.environ.get("KAFKA_PORT", "9092"))
if missing := missing_tools():
    sys.exit(f"Kafka needs Java 17 and Maven. Not found: {', '.join(missing)}")
try:
    socket.create_server(("127.0.0.1", port)).close()
except OSError as error:
    sys.exit(f"Port {port} is not free ({error.strerror}). Try: make kafka KAFKA_PORT=19092")

signal.signal(signal.SIGTERM, signal.default_int_handler)
print("Starting Kafka. The first start fetches its jars.", flush=True)
with (
    contextlib.suppress(KeyboardInterrupt),
    tempfile.TemporaryDirectory(prefix="streamkpi-kafka-") as home,
    Broker(home, port) as broker,
):
    print(f"Kafka is ready on {broker.address}. Ctrl-C stops it.", flush=True)
    broker.process.wait()
    sys.exit(f"Kafka stopped:\n{broker.log.read_text()[-3000:]}")
