"""Runs the models of some TOML files, and changes them when the files do."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from streamkpi.api.fleet.checks import check_runnable, check_store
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
        self._configs: Sequence[Config] = ()
        self._reported: set[Model] = set()
        configs = self._load(is_reload=False)
        if not self.is_one_file:  # Arrow's own pool keeps a heap for each of the many threads
            pa.set_memory_pool(pa.system_memory_pool())
        try:
            self._apply(configs, accept_gap=accept_gap)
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
        """Tells the log and the server of the models that have failed."""
        failed = [x for x in self.models.values() if x.failure and x not in self._reported]
        for model in [] if self.is_one_file else failed:
            assert model.failure
            trace = None if is_expected(model.failure) else model.failure
            log.error("%s has stopped: %s", model.config.name, model.failure, exc_info=trace)
        if failed:
            self._reported.update(failed)
            self._update_server()

    def reload(self) -> None:
        """Models that have changed or failed start again. If anything is wrong, nothing changes."""
        running = self._configs
        try:
            configs = self._load(is_reload=True)
        except ConfigError as error:
            log.error("The reload is refused, and the running configuration stays: %s", error)
            return
        before = {name: each.config for name, each in self.models.items() if not each.failure}
        try:
            self._apply(configs)
            for name, failure in self.failures.items():
                is_changed = not any(_is_alike(x, self.models[name].config) for x in running)
                if isinstance(failure, ConfigError) and is_changed:
                    raise ConfigError(f"{name}: {failure}")
        except ConfigError as error:  # only opening it could show this
            log.error("The reload is undone, and the running configuration stays: %s", error)
            self._apply(running)
        else:
            log.info("Reloaded: %s", _changes(before, with_fleet_links(configs)))

    def close(self) -> None:
        self._stop(self.models.values())
        if self._server:
            self._server.stop()

    def _load(self, *, is_reload: bool) -> list[Config]:
        """At the start, a store that does not fit stops its own model alone."""
        found = load_fleet(self._paths)
        for file, config in found.items():
            try:
                check_runnable(config)
                if is_reload:
                    self._check_change(config)
            except ConfigError as error:
                raise ConfigError(error if self.is_one_file else f"{file}: {error}") from None
        return list(found.values())

    def _check_change(self, config: Config) -> None:
        old = self.models.get(config.name)
        if old and _is_alike(old.config, config):
            return
        if old and STANDARD_INPUT in old.config.addresses().values():
            raise ConfigError("a model that reads standard input changes only with a restart")
        with suppress(StoreError):  # which is its own fault, and no mistake in the configuration
            check_store(config)

    def _apply(self, configs: Sequence[Config], *, accept_gap: bool = False) -> None:
        self._configs, wanted = configs, {each.name: each for each in with_fleet_links(configs)}
        self._neighbours.count = len(configs)
        ending = [x for name, x in self.models.items() if x.failure or wanted.get(name) != x.config]
        self._stop(ending)
        self.models = {name: x for name, x in self.models.items() if x not in ending}
        new = [Model(x, self._on_change) for name, x in wanted.items() if name not in self.models]
        for model in new:
            self.models[model.config.name] = model
            model.open(self._topics, self._neighbours, until_end=self._until_end)
        has_opened = not self.has_ended
        for model in new:
            model.start(accept_gap=accept_gap)
        # The store's lock says more than the port would of a monitor that runs already.
        if has_opened or self._server:
            self._serve_on(configs)

    def _serve_on(self, configs: Sequence[Config]) -> None:
        serve = fleet_serve(configs)
        if serve != self._serve:
            if self._server:
                self._server.stop()
            self._server = self._serve = None
            if serve:
                self._server = ServerProcess(self._served(), validated(serve))
                log.info("Serving %s at %s", _listed(x.name for x in self._served()), self.url)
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
