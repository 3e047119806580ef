"""The errors that a user can cause or meet. Each message names the place and the cause."""

import difflib
import reprlib
import unicodedata
from collections.abc import Collection, Iterable

# Controls, formatting such as bidirectional overrides, surrogates, and line separators.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with them


class InvalidEvent(ValueError):
    """An event that cannot be counted. The state is as it was before the call."""


class ConfigError(ValueError):
    """A wrong key, value, flag or column name."""


class MissingExtra(ConfigError, ImportError):
    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs an extra: in streamkpi's folder, pip install '.[{extra}]'"
        )


class SourceError(RuntimeError):
    """A file or a topic cannot be read."""


class StoreError(RuntimeError):
    """The state file cannot be read or written."""


class StoreInUse(StoreError):
    """Another monitor is writing to it."""


_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 60


def shown(value: object) -> str:
    """A user's value, short and escaped, for use in a message."""
    try:
        return _SHORT.repr(value)
    except ValueError:  # Python refuses to print integers of thousands of digits
        return "a huge integer"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def near_miss(word: object, choices: Iterable[str]) -> str | None:
    """The end of a message about a misspelt word, if one of the choices is close to it."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).casefold(), by_folded, n=1)
    return f"did you mean {by_folded[nearest[0]]!r}?" if nearest else None


def suggestion(word: object, choices: Collection[str]) -> str:
    """The nearest choice, as `near_miss` words it, or else a list of all the choices."""
    return near_miss(word, choices) or "choose from " + ", ".join(choices)


def check_choice(place: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigError(f"{place}: unknown value {shown(value)}: {suggestion(value, choices)}")


def printable(text: str) -> str:
    """Escapes the control characters in users' text, which a terminal would obey."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def legible(text: str) -> str:
    """As `printable`, but the spaces and joiners of any script stay, as names need them."""
    if text.isprintable():
        return text
    return "".join(repr(each)[1:-1] if _is_hidden(each) else each for each in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES and character not in _JOINERS


def storable(text: str) -> str:
    """Escapes lone surrogates, which can be neither stored nor printed."""
    return text.encode(errors="backslashreplace").decode()
