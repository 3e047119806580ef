"""The WSGI application: who may ask, which routes answer, and what every answer has."""

import gzip
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from werkzeug import Request, Response

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, StoreError
from streamkpi.outputs.html.rendering import script
from streamkpi.outputs.server.access import refusal
from streamkpi.outputs.server.dashboard import SCRIPTS
from streamkpi.outputs.server.fleet import FleetRoutes
from streamkpi.outputs.server.lanes import PLACES, Busy, Lanes
from streamkpi.outputs.server.model import ModelRoutes
from streamkpi.outputs.server.overview import FleetOverview
from streamkpi.outputs.server.responses import json_response, status_of

THREADS = 3 * PLACES + 4  # so that some are free while every lane is full

_PROBES = ("/healthz", "/readyz")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
        "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Vary": "Accept-Encoding",
}
_SMALLEST_COMPRESSED = 1400


class App:
    _routes: ModelRoutes | FleetRoutes

    def __init__(self, configs: Config | Sequence[Config], serve: ServeConfig) -> None:
        self._serve, self._lanes, self._overview = serve, Lanes(), FleetOverview()
        self._models: dict[str, ModelRoutes] = {}
        self.update([configs] if isinstance(configs, Config) else configs, {})

    def update(self, configs: Sequence[Config], failures: Mapping[str, str]) -> None:
        """A request that has begun ends with the models that it began with."""
        in_fleet, models = len(configs) != 1, {}
        for config in configs:
            # One that has not changed keeps what the overview and browsers have cached of it.
            model = self._models.get(config.name)
            if not (model and model.config == config and model.in_fleet == in_fleet):
                model = ModelRoutes(config, self._serve, self._lanes, in_fleet=in_fleet)
            model.failure = failures.get(config.name)
            models[config.name] = model
        self._models, served = models, list(models.values())
        self._routes = FleetRoutes(served, self._lanes, self._overview) if in_fleet else served[0]

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        request = Request(environ)
        response = refusal(self._serve, request, is_probe=request.path in _PROBES)
        response = self._answer(request) if response is None else response
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "private, no-cache")
        if request.accept_encodings["gzip"] and len(response.data) >= _SMALLEST_COMPRESSED:
            is_fixed = response.cache_control.immutable
            response.data = (_compress_once if is_fixed else _compress)(response.data)
            response.content_encoding = "gzip"
        return response(environ, start_response)

    def _answer(self, request: Request) -> Response:
        if request.method not in ("GET", "HEAD"):
            return Response("This server only reads.\n", 405, {"Allow": "GET, HEAD"})
        path, routes = request.path, self._routes
        if path == "/healthz":
            return Response("ok\n")
        folder, _, name = path.rpartition("/scripts/")
        # A slash in a name that was typed unescaped puts the page deeper than it knows.
        is_deeper = isinstance(routes, FleetRoutes) and folder.startswith("/models")
        if name in SCRIPTS and (not folder or is_deeper):
            return _script(name)
        if not (route := routes.route(path)):
            # A page that asks for a part that a reload has taken away then loads itself again.
            status = 410 if "/parts/" in path else 404
            return Response("Try /, /metrics, /api/query, /healthz or /readyz.\n", status)
        try:
            return route(request)
        except (ConfigError, StoreError, Busy) as error:
            if path.endswith("/api/query"):
                return json_response({"error": str(error)}, status_of(error))
            return Response(f"{error}\n", status_of(error))


def _script(name: str) -> Response:
    # Its address changes with its text.
    kept = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(script(name).text, headers=kept, mimetype="text/javascript")


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1)


_compress_once = cache(_compress)
