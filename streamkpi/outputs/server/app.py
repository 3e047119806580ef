"""The routes, as a WSGI application."""

import gzip
import json
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Any

from prometheus_client.exposition import choose_encoder
from werkzeug import Request, Response

from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, StoreError, shown, suggestion
from streamkpi.outputs.html.rendering import fill, script
from streamkpi.outputs.prometheus import Scrape
from streamkpi.outputs.server.access import refusal
from streamkpi.outputs.server.dashboard import ALL, SCRIPTS, Dashboard, View
from streamkpi.outputs.server.lanes import PLACES, Busy, Lane
from streamkpi.query.overview import trailing_figures
from streamkpi.query.ranges import slice_of
from streamkpi.query.summary import summarise
from streamkpi.state.progress import HEALTH
from streamkpi.state.windows import OVERALL, Slice, Windowing
from streamkpi.store.store import Store

THREADS = 3 * PLACES + 4  # so that some are free while every lane is full

_PROBES = ("/healthz", "/readyz")
_RANGE = ("since", "until")
_QUERY = (*_RANGE, "where", "window")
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
    def __init__(self, configs: Config | Sequence[Config], serve: ServeConfig) -> None:
        self._serve = serve
        self.update([configs] if isinstance(configs, Config) else configs, {})
        # What is quick never waits for what is slow, and a scrape waits for nothing else.
        self._scrapes, self._overviews, self._queries = Lane(), Lane(), Lane()
        self._run = secrets.token_hex(4)
        self._routes: dict[str, Callable[[Request], Response]] = {
            "/": self._page,
            "/parts/overview": lambda request: _html(self._overview(request)[1]),
            "/parts/details": self._details,
            "/api/query": self._query,
            "/metrics": self._metrics,
            "/healthz": lambda request: Response("ok\n"),
            "/readyz": self._readiness,
            **{f"/scripts/{name}": partial(_script, name) for name in SCRIPTS},
        }

    def update(self, configs: Sequence[Config], failures: Mapping[str, str]) -> None:
        for config in configs[:1]:
            self._config, self._span = config, self._serve.span(Windowing.of(config).length)
            self._dashboard = Dashboard(config, self._span)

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
        if not (route := self._routes.get(request.path)):
            return Response("Try /, /metrics, /api/query, /healthz or /readyz.\n", 404)
        try:
            return route(request)
        except (ConfigError, StoreError, Busy) as error:
            if request.path == "/api/query":
                return _json({"error": str(error)}, _status_of(error))
            return Response(f"{error}\n", _status_of(error))

    def _page(self, request: Request) -> Response:
        view, overview, status = self._overview(request)
        # It waits for a store that is not there yet, so that is no failure.
        return _html(self._dashboard.page(view, overview), 400 if status == 400 else 200)

    def _overview(self, request: Request) -> tuple[View, str, int]:
        view = View(self._span, None, OVERALL)
        try:
            view = self._view(request, None)
            with self._overviews.turn(), self._store() as store:
                view = self._view(request, store)
                return view, self._dashboard.overview(view, store), 200
        except (ConfigError, StoreError, Busy) as error:
            return view, fill("trouble.html", message=str(error)), _status_of(error)

    def _details(self, request: Request) -> Response:
        try:
            with self._queries.turn(), self._store() as store:
                with store.transaction():
                    version = f"{self._run}-{store.state.get(HEALTH).changed_at}"
                response = Response(status=304)
                if not request.if_none_match.contains_weak(version):
                    response = _html(self._dashboard.details(self._view(request, store), store))
        except ConfigError:  # the overview says what is wrong
            return _html("")
        except StoreError as error:
            is_there = Path(self._config.state or "").exists()
            return _html(fill("trouble.html", message=str(error)) if is_there else "")
        response.set_etag(version, weak=True)
        return response

    def _query(self, request: Request) -> Response:
        for name, values in request.args.lists():
            if name not in _QUERY:
                raise ConfigError(f"unknown parameter {shown(name)}: {suggestion(name, _QUERY)}")
            if len(values) > 1 and name != "where":
                raise ConfigError(f"{name}: give it once")
        since, until, _, window = (request.args.get(name) or None for name in _QUERY)
        since = None if since == ALL else since
        with self._queries.turn(), self._store() as store:
            return _json(summarise(store, since, until, self._slice(request), window).figures)

    def _metrics(self, request: Request) -> Response:
        with self._scrapes.turn(), self._store() as store:
            trailing, status = trailing_figures(store, self._span)
            scrape = Scrape(self._config, self._span, trailing, status)
        encode, content_type = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(scrape), content_type=content_type)

    def _readiness(self, request: Request) -> Response:
        try:
            with self._store():
                return Response("ready\n")
        except StoreError:  # whose message has a path, and a probe has shown no token
            return Response("The store cannot be read. /api/query says why.\n", 503)

    def _view(self, request: Request, store: Store | None) -> View:
        since, until = (request.args.get(name, "").strip() or None for name in _RANGE)
        since = since or (self._dashboard.opening_range(store) if store else self._span)
        return View(since, until, self._slice(request))

    def _slice(self, request: Request) -> Slice:
        return slice_of(
            self._config, [x.strip() for x in request.args.getlist("where") if x.strip()]
        )

    def _store(self) -> closing[Store]:
        """Opened anew each time, since it may not exist yet, or be replaced by a backup."""
        try:
            return closing(Store(self._config, writing=False))
        except ConfigError as error:  # it is not the request's fault
            raise StoreError(error) from None


def _status_of(error: Exception) -> int:
    return 400 if isinstance(error, ConfigError) else 503


def _html(text: str, status: int = 200) -> Response:
    return Response(text, status, mimetype="text/html")


def _json(value: object, status: int = 200) -> Response:
    return Response(json.dumps(value, allow_nan=False), status, mimetype="application/json")


def _script(name: str, request: Request) -> Response:
    # Its address changes with its text.
    kept = {"Cache-Control": "private, max-age=31536000, immutable"}
    return Response(script(name).text, headers=kept, mimetype="text/javascript")


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, compresslevel=1)


_compress_once = cache(_compress)
