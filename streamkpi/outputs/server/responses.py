"""The kinds of answer that the routes give."""

import json
from collections.abc import Callable

from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from werkzeug import Request, Response

from streamkpi.errors import ConfigError

Route = Callable[[Request], Response]


def status_of(error: Exception) -> int:
    return 400 if isinstance(error, ConfigError) else 503


def html_response(text: str, status: int = 200) -> Response:
    return Response(text, status, mimetype="text/html")


def json_response(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, allow_nan=False), status, mimetype="application/json")


def metrics_response(request: Request, scrape: Collector) -> Response:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return Response(encode(scrape), content_type=content_type)


def redirect(relative: str, request: Request) -> Response:
    query = request.query_string.decode("latin-1")
    return Response("", 307, {"Location": f"./{relative}{'?' * bool(query)}{query}"})
