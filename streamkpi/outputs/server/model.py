"""One model's routes: its dashboard, its figures and its metrics."""

import logging
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from urllib.parse import unquote

from werkzeug import Request, Response

from streamkpi.config.fleet import page_of
from streamkpi.config.schema import Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, StoreError, shown, suggestion
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.prometheus import Scrape
from streamkpi.outputs.server.dashboard import ALL, Dashboard, View
from streamkpi.outputs.server.lanes import Busy, Lanes
from streamkpi.outputs.server.responses import (
    Route,
    html_response,
    json_response,
    metrics_response,
    redirect,
    status_of,
)
from streamkpi.query.overview import trailing_figures
from streamkpi.query.ranges import slice_of
from streamkpi.query.summary.summary import summarise
from streamkpi.state.progress import HEALTH
from streamkpi.state.windows import OVERALL, Slice, Windowing
from streamkpi.store.store import Store

_RANGE = ("since", "until")
_QUERY = (*_RANGE, "where", "window")
_PARAMETERS = (*_QUERY, "model")

log = logging.getLogger("streamkpi")


class ModelRoutes:
    def __init__(self, config: Config, serve: ServeConfig, lanes: Lanes, *, in_fleet: bool) -> None:
        self.config, self.in_fleet, self._lanes = config, in_fleet, lanes
        self.span = serve.span(Windowing.of(config).length)
        self.dashboard = Dashboard(config, self.span, root="../../" if in_fleet else "")
        self.failure: str | None = None  # as its runner reports it, since a store may not be able
        self._run = secrets.token_hex(4)
        self._logged = ""

    def route(self, path: str) -> Route | None:
        # Alerts still link here after the rest of a fleet has gone.
        if path == "/" + unquote(page_of(self.config)):
            return partial(redirect, "../../")
        return {
            "/": self._page,
            "/parts/overview": self._overview_part,
            "/parts/details": self._details,
            "/api/query": self.query,
            "/metrics": self._metrics,
            "/readyz": self._readiness,
        }.get(path)

    @contextmanager
    def store(self) -> Iterator[Store]:
        """Opened anew each time, since it may not exist yet, or be replaced by a backup.

        Whatever goes wrong with it is a StoreError, so that the fault stays this model's own.
        """
        store = None
        try:
            with closing(store := Store(self.config, writing=False)):
                yield store
        except StoreError:
            raise
        except ConfigError as error:
            if store:  # the request is wrong
                raise
            raise StoreError(error) from None
        except Exception as error:  # damage that SQLite cannot see can raise anything
            if repr(error) != self._logged:
                self._logged = repr(error)
                log.exception("The store of %s cannot be read.", shown(self.config.name))
            raise StoreError(f"{self.config.state} cannot be read: {error!r}") from error

    def is_ready(self) -> bool:
        try:
            with self.store():
                return True
        except StoreError:
            return False

    def scrape(self, *, names_span: bool) -> Scrape:
        with self.store() as store:
            trailing, status = trailing_figures(store, self.span)
        over = self.span if names_span else None
        return Scrape(self.config, over, trailing, status.with_failure(self.failure))

    def query(self, request: Request) -> Response:
        for name, values in request.args.lists():
            if name not in _PARAMETERS:
                advice = suggestion(name, _PARAMETERS)
                raise ConfigError(f"unknown parameter {shown(name)}: {advice}")
            if len(values) > 1 and name != "where":
                raise ConfigError(f"{name}: give it once")
        if request.args.get("model", self.config.name) != self.config.name:
            raise ConfigError(f"model: this address is that of {shown(self.config.name)}")
        since, until, _, window = (request.args.get(name) or None for name in _QUERY)
        since = None if since == ALL else since
        with self._lanes.queries.turn(), self.store() as store:
            summary = summarise(store, since, until, self._slice(request), window)
            return json_response(summary.figures)

    def _page(self, request: Request) -> Response:
        view, overview, status = self._overview(request)
        return html_response(self.dashboard.page(view, overview), 400 if status == 400 else 200)

    def _overview_part(self, request: Request) -> Response:
        return html_response(*self._overview(request)[1:])

    def _overview(self, request: Request) -> tuple[View, str, int]:
        view = View(self.span, None, OVERALL)
        try:
            view = self._view(request, None)
            with self._lanes.overviews.turn(), self.store() as store:
                view = self._view(request, store)
                return view, self.dashboard.overview(view, store, self.failure), 200
        except StoreError as error:  # the page shows why, and waits for a store that can be read
            return view, fill("trouble.html", message=str(error), failure=self.failure), 200
        except (ConfigError, Busy) as error:
            return view, fill("trouble.html", message=str(error)), status_of(error)

    def _details(self, request: Request) -> Response:
        if not self.is_ready():  # the overview says why
            return html_response("")
        try:
            with self._lanes.queries.turn(), self.store() as store:
                with store.transaction():
                    version = f"{self._run}-{store.state.get(HEALTH).changed_at}"
                response = Response(status=304)
                if not request.if_none_match.contains_weak(version):
                    view = self._view(request, store)
                    wanted = request.args.get("class")
                    response = html_response(self.dashboard.details(view, store, wanted))
        except ConfigError:  # likewise
            return html_response("")
        except StoreError as error:
            return html_response(fill("trouble.html", message=str(error)))
        response.set_etag(version, weak=True)
        return response

    def _metrics(self, request: Request) -> Response:
        with self._lanes.scrapes.turn():
            scrape = self.scrape(names_span=True)
        return metrics_response(request, scrape)

    def _readiness(self, request: Request) -> Response:
        if self.is_ready():
            return Response("ready\n")
        # The error has a path in it, and a probe has shown no token.
        return Response("The store cannot be read. /api/query says why.\n", 503)

    def _view(self, request: Request, store: Store | None) -> View:
        since, until = (request.args.get(name, "").strip() or None for name in _RANGE)
        if until and not since:  # as in `query`, since the usual range may start after it
            since = ALL
        since = since or (self.dashboard.opening_range(store) if store else self.span)
        return View(since, until, self._slice(request))

    def _slice(self, request: Request) -> Slice:
        return slice_of(
            self.config, [x.strip() for x in request.args.getlist("where") if x.strip()]
        )
