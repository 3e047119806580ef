"""A threaded web service whose request threads all feed one Monitor.

The script starts the service, plays 400 clients against it, and prints the metrics.
"""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from streamkpi import Monitor

# Add state="clicks.db" to keep the metrics across restarts.
monitor = Monitor(task="binary", window="1h", segments=["device"], fields={"y_true": "clicked"})


class Feedback(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        record = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        monitor.update(record)  # never waits for the disk, and never raises for a bad record
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def visit(port: int, seed: int) -> None:
    chance = random.Random(seed)
    score, device = chance.random(), chance.choice(["desktop", "phone"])
    # The model knows nothing about phones.
    clicked = chance.random() < (score if device == "desktop" else 0.5)
    connection = HTTPConnection("127.0.0.1", port)
    connection.request(
        "POST", "/", json.dumps({"y_score": score, "clicked": clicked, "device": device})
    )
    connection.getresponse()
    connection.close()


with monitor, ThreadingHTTPServer(("127.0.0.1", 0), Feedback) as server:
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with ThreadPoolExecutor(4) as clients:
        list(clients.map(visit, [server.server_port] * 400, range(400)))
    server.shutdown()
    print(monitor.query(since="24h"))
