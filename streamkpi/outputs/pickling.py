"""A pickled result has a version, which is checked before any of its contents are loaded."""

from typing import Any

FORMAT = 2


class VersionedPickle:
    def __reduce__(self) -> tuple[Any, ...]:
        return new_result, (type(self), FORMAT), self.__getstate__()


def new_result(kind: type, version: int) -> object:
    """Pickles name this function."""
    if version > FORMAT:
        raise ValueError(
            f"this pickle of a {kind.__name__} is in format {version}, and this streamkpi reads up "
            f"to format {FORMAT}: upgrade it"
        )
    return object.__new__(kind)
