"""The user's own code that makes tokens for OAUTHBEARER, such as MSK's IAM login."""

import logging
import pkgutil
import runpy
import sys
import time
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any

from streamkpi.errors import ConfigError, printable, shown

_UNKNOWN_LIFETIME = 60  # seconds, after which librdkafka asks again

log = logging.getLogger("streamkpi")


class TokenProvider:
    """Either client can use one that was written for the other."""

    def __init__(self, key: str, name: str) -> None:
        """`name` is module:attribute, or a file's path in place of the module."""
        module, _, attribute = name.rpartition(":")
        if not (module and attribute):
            raise ConfigError(f"kafka.options.{key}: expected module:attribute, got {shown(name)}")
        self._name, self._failure, is_file = name, "", module.endswith(".py")
        if is_file and (folder := str(Path(module).parent)) not in sys.path:
            sys.path.append(folder)  # so that it can import the modules beside it
        try:
            found = runpy.run_path(module)[attribute] if is_file else pkgutil.resolve_name(name)
            found = found() if isinstance(found, type) else found
        except Exception as error:  # the user's code may raise anything
            raise ConfigError(f"kafka.options.{key}: cannot load {name}: {error!r}") from None
        self._make: Callable[..., Any] = getattr(found, "token", found)
        if not callable(self._make):
            raise ConfigError(f"kafka.options.{key}: {name} is no function, and has no token()")
        self._takes_config = any(
            x.default is x.empty and x.kind <= x.POSITIONAL_OR_KEYWORD
            for x in signature(self._make).parameters.values()
        )
        self.extensions: Callable[[], dict[str, str]] = getattr(found, "extensions", dict)

    def __call__(self, config: str | None = None) -> tuple[Any, ...]:
        """The token, and when it expires in seconds since the epoch."""
        try:
            made = self._make(config) if self._takes_config else self._make()
        except Exception as error:  # either client would report only that no broker answers
            if self._failure != (failure := printable(repr(error))):
                log.warning("The token provider %s failed: %s", self._name, failure)
            self._failure = failure
            raise
        token, expiry, *rest = (
            (made, time.time() + _UNKNOWN_LIFETIME) if isinstance(made, str) else made
        )
        # AWS's signer gives milliseconds.
        return token, expiry / 1000 if expiry > 1e11 else float(expiry), *rest

    def token(self) -> str:
        return str(self()[0])
