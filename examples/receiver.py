"""Stands in for a webhook or for Slack: prints the JSON that is posted to it, until Ctrl-C.

    python examples/receiver.py [PORT]

It listens on 127.0.0.1, at port 8080 by default.
"""

import contextlib
import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer


class Printer(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        print(json.dumps(json.loads(body), indent=2), flush=True)
        self.send_response(200)
        self.end_headers()


port = int(sys.argv[1]) if sys.argv[1:] else 8080
with HTTPServer(("127.0.0.1", port), Printer) as server, contextlib.suppress(KeyboardInterrupt):
    print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
