"""The configurations of the models that one service runs."""

from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from streamkpi.config.loading import monitor_config
from streamkpi.config.schema import STANDARD_INPUT, Config
from streamkpi.config.serve import ServeConfig
from streamkpi.errors import ConfigError, shown


def monitor_files(paths: Sequence[Path]) -> list[Path]:
    """In a folder, a file that starts with _ holds shared settings, and is not a monitor."""
    files: dict[Path, Path] = {}
    for path in paths:
        found = [path]
        if path.is_dir():
            found = [x for x in sorted(path.glob("*.toml")) if not x.name.startswith(("_", "."))]
            if not found:
                raise ConfigError(f"{path} has no monitor: no file NAME.toml is in it")
        files |= {each.resolve(): each for each in found}
    return list(files.values())


def load_fleet(paths: Sequence[Path]) -> dict[Path, Config]:
    """Raises for the first file that is wrong, or if they do not fit together."""
    configs = {file: monitor_config(file) for file in monitor_files(paths)}
    check_fleet(configs)
    return configs


def check_fleet(configs: dict[Path, Config]) -> None:
    def refuse_shared(what: str, key_of: Callable[[Config], object]) -> None:
        seen: dict[object, Path] = {}
        for file, config in configs.items():
            if (key := key_of(config)) and seen.setdefault(key, file) != file:
                raise ConfigError(f"{seen[key]} and {file} {what.format(shown(str(key)))}")

    for file, config in configs.items() if len(configs) > 1 else ():
        if not config.name.strip("."):  # a browser would take its page's path for another
            raise ConfigError(f"{file}: name: {shown(config.name)} needs a letter or a digit")
    refuse_shared("have the same name, {}", lambda config: config.name)
    refuse_shared("have the same state, {}", lambda config: Path(config.state or "").resolve())
    refuse_shared(
        "cannot both read standard input", lambda x: STANDARD_INPUT in x.addresses().values()
    )
    fleet_serve(list(configs.values()))


def fleet_serve(configs: Sequence[Config]) -> ServeConfig | None:
    """The one [serve] of those that have it."""
    served = [config for config in configs if config.serve]
    if others := [shown(each.name) for each in served if each.serve != served[0].serve]:
        raise ConfigError(
            f"serve: a fleet has one server, but the [serve] of {', '.join(others)} differs from "
            f"that of {shown(served[0].name)}. Put [serve] in one file that they all extend"
        )
    return served[0].serve if served else None


def page_of(config: Config) -> str:
    """The path of a model's page, from the root of a server that has several."""
    return f"models/{quote(config.name, safe='')}/"


def with_fleet_links(configs: Sequence[Config]) -> list[Config]:
    """Where several are served, each one's alerts link to its own page."""
    if sum(bool(config.serve) for config in configs) < 2:
        return list(configs)
    return [
        replace(each, serve=replace(each.serve, public_url=each.serve.link + page_of(each)))
        if each.serve and each.serve.link
        else each
        for each in configs
    ]
