"""The routes of a server with several models. No model's fault fails a route that covers all."""

from collections.abc import Sequence
from functools import partial
from urllib.parse import unquote

from prometheus_client.registry import Collector
from werkzeug import Request, Response

from streamkpi.config.fleet import page_of
from streamkpi.errors import ConfigError, StoreError, shown
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.prometheus import FleetScrape, UnreadableScrape
from streamkpi.outputs.server.dashboard import script_addresses
from streamkpi.outputs.server.lanes import Busy, Lanes
from streamkpi.outputs.server.model import ModelRoutes
from streamkpi.outputs.server.overview import FleetOverview
from streamkpi.outputs.server.responses import Route, html_response, metrics_response, redirect

_OF_A_MODEL = ("/", "/parts/overview", "/parts/details", "/api/query", "/metrics", "/readyz")


class FleetRoutes:
    def __init__(
        self, models: Sequence[ModelRoutes], lanes: Lanes, overview: FleetOverview
    ) -> None:
        self._models = {model.config.name: model for model in models}
        # WSGI gives the path with its escapes undone.
        self._by_path = {"/" + unquote(page_of(x.config))[:-1]: x for x in models}
        self._lanes, self._overview = lanes, overview

    def route(self, path: str) -> Route | None:
        if path.startswith("/models/"):
            return self._model_route(path)
        return {
            "/": self._page,
            "/parts/models": lambda request: html_response(self._table()),
            "/api/query": self._query,
            "/metrics": self._metrics,
            "/readyz": self._readiness,
        }.get(path)

    def _model_route(self, path: str) -> Route | None:
        # A name may have slashes in it, so the path is matched from its end.
        for end in _OF_A_MODEL:
            if path.endswith(end) and (model := self._by_path.get(path.removesuffix(end))):
                return model.route(end)
        if model := self._by_path.get(path):
            return partial(redirect, page_of(model.config).removeprefix("models/"))
        if path == "/models/":
            return partial(redirect, "../")
        return _no_such_model if path.endswith("/") else None

    def _page(self, request: Request) -> Response:
        try:
            table = self._table()
        except Busy as error:  # the page asks again
            table = fill("trouble.html", message=str(error))
        addresses = script_addresses("", ["controls.js", "live.js"])
        return html_response(fill("fleet.html", heading="Models", table=table, addresses=addresses))

    def _table(self) -> str:
        with self._lanes.overviews.turn():
            return self._overview.table(list(self._models.values()))

    def _query(self, request: Request) -> Response:
        name = request.args.get("model")
        if name is None or name not in self._models:
            fault = "name one" if name is None else f"none is named {shown(name)}"
            choices = ", ".join(map(repr, sorted(self._models)))
            advice = f"choose from {choices}" if choices else "none is served"
            raise ConfigError(f"model: {fault}: {advice}")
        return self._models[name].query(request)

    def _metrics(self, request: Request) -> Response:
        with self._lanes.scrapes.turn():
            scrape = FleetScrape(map(_scrape_of, self._models.values()))
        return metrics_response(request, scrape)

    def _readiness(self, request: Request) -> Response:
        if any(model.is_ready() for model in self._models.values()):
            return Response("ready\n")
        return Response("No model's store can be read. / says why.\n", 503)


def _scrape_of(model: ModelRoutes) -> Collector:
    try:
        return model.scrape(names_span=False)
    except StoreError:
        return UnreadableScrape(model.config)


def _no_such_model(request: Request) -> Response:
    return html_response(fill("no_model.html", heading="No such model"), 404)
