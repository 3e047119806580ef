"""Runs the models of some TOML files, and changes them when the files do."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from streamkpi.api.fleet.checks import check_reference, check_runnable, check_store
from streamkpi.api.fleet.member import Model, is_expected
from streamkpi.config.fleet import fleet_serve, load_fleet, with_fleet_links
from streamkpi.config.schema import STANDARD_INPUT, Config
from streamkpi.config.serve import ServeConfig
from streamkpi.connectors.kafka.shared.source import SharedTopics
from streamkpi.engine.neighbours import Neighbours
from streamkpi.errors import ConfigError, StoreError
from streamkpi.outputs.server.access import validated
from streamkpi.outputs.server.process import ServerProcess

_SECONDS_TO_TIDY_UP = 5
_MOST_CLOSING = 16
_UNDONE = "A change is undone, and the running configuration stays: %s"

log = logging.getLogger("streamkpi")


class Fleet:
    """For one thread. `on_change` is called from others, and asks that one to `look`."""

    def __init__(
        self,
        paths: Sequence[Path],
        on_change: Callable[[], None],
        *,
        until_end: bool = False,
        accept_gap: bool = False,
    ) -> None:
        self._paths, self._on_change, self._until_end = paths, on_change, until_end
        self.is_one_file = len(paths) == 1 and not paths[0].is_dir()
        self._neighbours = Neighbours()
        self._topics = None if self.is_one_file else SharedTopics(self._neighbours)
        self.models: dict[str, Model] = {}
        self._server: ServerProcess | None = None
        self._serve: ServeConfig | None = None
        self._reported: set[Model] = set()
        serve, configs = self._load(is_reload=False)
        if not self.is_one_file:  # Arrow's own pool keeps a heap for each of the many threads
            pa.set_memory_pool(pa.system_memory_pool())
        try:
            new = self._replaced(configs)
            has_opened = not self.has_ended
            self._start(new, accept_gap=accept_gap)
            # The store's lock says more than the port would of a monitor that runs already.
            if has_opened:
                self._serve_on(serve)
        except BaseException:
            self.close()
            raise

    @property
    def url(self) -> str | None:
        return self._server.url if self._server else None

    @property
    def failures(self) -> dict[str, BaseException]:
        return {name: each.failure for name, each in self.models.items() if each.failure}

    @property
    def has_ended(self) -> bool:
        return all(each.has_ended for each in self.models.values())

    def look(self) -> None:
        """Tells of the models that have failed. One that a reload has broken is changed back."""
        failed = [x for x in self.models.values() if x.failure and x not in self._reported]
        self._reported = {x for x in self.models.values() if x in self._reported or x in failed}
        for model in failed:
            assert model.failure
            if model.previous and not (model.has_read or _is_alike(model.previous, model.config)):
                log.error(_UNDONE, f"{model.config.name}: {model.failure}")
                self._start([self._opened(model.previous, None)], accept_gap=False)
            elif not self.is_one_file:
                trace = None if is_expected(model.failure) else model.failure
                log.error("%s has stopped: %s", model.config.name, model.failure, exc_info=trace)
        if failed:
            self._update_server()

    def reload(self) -> None:
        """Models that have changed or failed start again. If anything is wrong, nothing changes."""
        running = {name: each.config for name, each in self.models.items() if not each.failure}
        all_before, serve_before = [each.config for each in self.models.values()], self._serve
        try:
            serve, configs = self._load(is_reload=True)
            self._serve_on(serve)
        except ConfigError as error:
            log.error("The reload is refused, and the running configuration stays: %s", error)
            self._serve_on(serve_before)
            return
        new = self._replaced(configs)
        if broken := next((x for x in new if x.failure and x.previous), None):
            log.error(_UNDONE, f"{broken.config.name}: {broken.failure}")
            new = self._replaced(all_before)
            for model in new:
                model.previous = None  # which would be the configuration that was just undone
            self._serve_on(serve_before)
        else:
            log.info(
                "Reloaded: %s",
                _changes(running, [x for x in configs if x.name not in self.failures]),
            )
        self._start(new, accept_gap=False)
        self._update_server()

    def close(self) -> None:
        self._stop(self.models.values())
        if self._server:
            self._server.stop()

    def _load(self, *, is_reload: bool) -> tuple[ServeConfig | None, list[Config]]:
        """At the start, a store that does not fit stops its own model alone."""
        found = load_fleet(self._paths)
        for file, config in found.items():
            try:
                check_runnable(config)
                if is_reload:
                    self._check_change(config)
            except ConfigError as error:
                raise ConfigError(error if self.is_one_file else f"{file}: {error}") from None
        return fleet_serve(configs := list(found.values())), with_fleet_links(configs)

    def _check_change(self, config: Config) -> None:
        old = self.models.get(config.name)
        if old and _is_alike(old.config, config):
            return
        if old and STANDARD_INPUT in old.config.addresses().values():
            raise ConfigError("a model that reads standard input changes only with a restart")
        check_reference(config)
        with suppress(StoreError):  # which is its own fault, and no mistake in the configuration
            check_store(config)

    def _replaced(self, configs: Sequence[Config]) -> list[Model]:
        """Stops the models that are not as configured, and returns the new ones, to be started."""
        wanted, self._neighbours.count = {each.name: each for each in configs}, len(configs)
        ending = {
            name: x for name, x in self.models.items() if x.failure or wanted.get(name) != x.config
        }
        previous = {name: each.config for name, each in ending.items() if not each.failure}
        self._stop(ending.values())
        self.models = {name: x for name, x in self.models.items() if name not in ending}
        for name in wanted.keys() - self.models.keys():
            self._opened(wanted[name], previous.get(name))
        self.models = {name: self.models[name] for name in wanted}
        return [each for each in self.models.values() if not each.is_started]

    def _opened(self, config: Config, previous: Config | None) -> Model:
        model = self.models[config.name] = Model(config, self._on_change, previous)
        model.open(self._topics, self._neighbours, until_end=self._until_end)
        return model

    def _start(self, models: Iterable[Model], *, accept_gap: bool) -> None:
        for model in models:
            model.start(accept_gap=accept_gap)

    def _serve_on(self, serve: ServeConfig | None) -> None:
        if serve == self._serve:
            return
        if self._server:
            self._server.stop()
        self._server = self._serve = None
        if serve:
            self._server = ServerProcess(served := self._served(), validated(serve))
            log.info("Serving %s at %s", _listed(x.name for x in served) or "the models", self.url)
        self._serve = serve
        self._update_server()

    def _served(self) -> list[Config]:
        """As their stores have settled them."""
        models = (each for each in self.models.values() if each.config.serve)
        return [each.monitor.config if each.monitor else each.config for each in models]

    def _update_server(self) -> None:
        if self._server:
            self._server.update(self._served(), {x: str(y) for x, y in self.failures.items()})

    def _stop(self, models: Iterable[Model]) -> None:
        with ThreadPoolExecutor(_MOST_CLOSING) as threads:
            list(threads.map(Model.stop, models := list(models)))
        if self._topics:
            self._topics.wake()
        end = time.monotonic() + _SECONDS_TO_TIDY_UP
        for model in models:
            # Nothing can wake a read of standard input, and there is nothing to tidy up after it.
            is_stuck = STANDARD_INPUT in model.config.addresses().values()
            model.join(0.2 if is_stuck else max(end - time.monotonic(), 0))


def _is_alike(first: Config, second: Config) -> bool:
    return replace(first, serve=None) == replace(second, serve=None)


def _changes(before: dict[str, Config], configs: Sequence[Config]) -> str:
    after = {config.name: config for config in configs}
    kinds = {
        "started": after.keys() - before.keys(),
        "restarted": {name for name in after.keys() & before.keys() if after[name] != before[name]},
        "stopped": before.keys() - after.keys(),
    }
    return "; ".join(f"{kind} {_listed(x)}" for kind, x in kinds.items() if x) or "no change"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))
