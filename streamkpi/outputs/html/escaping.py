"""Users' text as a page shows it."""

import unicodedata

# Controls, formatting such as bidirectional overrides, surrogates, and line separators.
_HIDDEN_CATEGORIES = frozenset({"Cc", "Cf", "Cs", "Zl", "Zp"})
_JOINERS = "\u200c\u200d"  # Persian, Indic scripts and emoji are spelt with them


def legible(text: str) -> str:
    """Shows as codes the characters that could disguise a text. Spaces of any script stay."""
    if text.isprintable():
        return text
    return "".join(repr(each)[1:-1] if _is_hidden(each) else each for each in text)


def _is_hidden(character: str) -> bool:
    return unicodedata.category(character) in _HIDDEN_CATEGORIES and character not in _JOINERS
