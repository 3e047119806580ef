"""Parses a custom metric's expression into a tree. Nothing in it is ever run as code."""

import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from streamkpi.errors import shown, suggestion

_ROLES = ("y_true", "y_score", "y_pred")

_COMPARISONS = ("==", "!=", "<=", ">=", "<", ">")
_FUNCTIONS = ("abs", "min", "max")
_CONSTANTS = {"true": 1.0, "false": 0.0, "True": 1.0, "False": 0.0}
_MOST_TOKENS, _DEEPEST = 400, 30  # so that no walk of the tree runs out of stack
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<name>[^\W\d]\w*(?:\.\w+|\[-?[0-9]+\]|\[\*\]|\["[^"]*"\])*)
    | (?P<quoted>`[^`]+`)
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<symbol>\*\*|[=!<>]=|\S)""",
    re.VERBOSE,
)
_ADVICE = {
    "=": "write == to compare",
    "^": "write ** for a power",
    **dict.fromkeys(("and", "&"), "multiply the conditions, as in (a > 0) * (b > 0)"),
    **dict.fromkeys(("or", "|"), "take the max of the conditions, as in max(a > 0, b > 0)"),
    **dict.fromkeys(("not", "!", "~"), "write != or the opposite comparison"),
    "if": "multiply by the condition, as in amount * (y_true == 1)",
    **dict.fromkeys("\"'`", "its quote is empty or never closed"),
}


class Operand(NamedTuple):
    """A role or a record's field. With `text`, it stands for whether the value is that text."""

    name: str
    is_role: bool
    text: str | None = None

    @property
    def key(self) -> str:
        """Names its column in the label join."""
        return self.name if self.text is None else f"{self.name} == {self.text!r}"


class Operation(NamedTuple):
    operator: str  # a symbol, a function's name, or "negate"
    arguments: tuple["Node", ...]


Node: TypeAlias = float | Operand | Operation


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


@lru_cache(1024)
def parse(expression: str) -> Node:
    """Raises ValueError, with the place of the mistake."""
    return _Parser(expression).whole()


def operands_in(node: Node) -> Iterator[Operand]:
    if isinstance(node, Operand):
        yield node
    elif isinstance(node, Operation):
        for argument in node.arguments:
            yield from operands_in(argument)


def canonical(node: Node) -> str:
    """The same for expressions that differ only in blanks and needless brackets."""
    if isinstance(node, Operation):
        return f"{node.operator}({','.join(map(canonical, node.arguments))})"
    return ascii(tuple(node) if isinstance(node, Operand) else node)


def _size(node: Node) -> int:
    return 1 + sum(map(_size, node.arguments)) if isinstance(node, Operation) else 1


class _Parser:
    """By recursive descent, with Python's precedence."""

    def __init__(self, expression: str) -> None:
        found = _TOKEN.finditer(expression)
        self._tokens = [_Token(x.lastgroup or "", x[0], x.start()) for x in found]
        self._tokens.append(_Token("end", "", len(expression)))
        self._expression, self._at, self._depth = expression, 0, 0

    def whole(self) -> Node:
        if len(self._tokens) == 1:
            raise ValueError("give an expression, such as 'amount * (y_true == 1)'")
        if len(self._tokens) > _MOST_TOKENS:
            raise self._error(self._tokens[_MOST_TOKENS], "the expression is too long")
        node = self._comparison()
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        return node

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self, *symbols: str) -> str | None:
        if self._next.kind != "symbol" or (symbol := self._next.text) not in symbols:
            return None
        self._at += 1
        return symbol

    def _comparison(self) -> Node:
        """A chain such as 0 < x < 5 holds if each of its links does."""
        first = self._next
        left, found = self._side(), None
        while symbol := self._take(*_COMPARISONS):
            if found is not None and not isinstance(left, str) and _size(left) > _MOST_TOKENS // 4:
                # It is in two links, so chains inside chains would double at every level.
                raise self._error(first, "the middle of this chain of comparisons is too long")
            right = self._side()
            link = self._link(first, symbol, left, right)
            found, left = link if found is None else Operation("*", (found, link)), right
        if found is not None:
            return found
        if isinstance(left, str):
            raise self._misplaced_text(first)
        return left

    def _side(self) -> Node | str:
        if (token := self._next).kind != "text":
            return self._sum()
        self._at += 1
        return token.text[1:-1]

    def _link(self, first: _Token, symbol: str, left: Node | str, right: Node | str) -> Node:
        if not (isinstance(left, str) or isinstance(right, str)):
            return Operation(symbol, (left, right))
        text, other = (left, right) if isinstance(left, str) else (right, left)
        if not (isinstance(other, Operand) and symbol in ("==", "!=")):
            raise self._misplaced_text(first)
        return Operation(symbol, (other._replace(text=str(text)), 1.0))

    def _sum(self) -> Node:
        node = self._product()
        while symbol := self._take("+", "-"):
            node = Operation(symbol, (node, self._product()))
        return node

    def _product(self) -> Node:
        node = self._signed()
        while symbol := self._take("*", "/"):
            node = Operation(symbol, (node, self._signed()))
        return node

    def _signed(self) -> Node:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise self._error(self._next, "the expression is nested too deeply")
        if sign := self._take("+", "-"):
            node = self._signed()
            node = Operation("negate", (node,)) if sign == "-" else node
        else:
            node = self._value()
            node = Operation("**", (node, self._signed())) if self._take("**") else node
        self._depth -= 1
        return node

    def _value(self) -> Node:
        kind, text, _ = token = self._next
        if self._take("("):
            node = self._comparison()
            self._close(token)
            return node
        if kind == "text":
            raise self._misplaced_text(token)
        if kind in ("symbol", "end") or text in _ADVICE:
            raise self._unexpected("a number, a field or (")
        self._at += 1
        if kind == "number":
            if not math.isfinite(number := float(text.replace("_", ""))):
                raise self._error(token, "the number is too large")
            return number
        if kind == "quoted":
            return Operand(text[1:-1], is_role=False)
        if self._take("("):
            return self._call(token)
        return _CONSTANTS.get(text, Operand(text, is_role=text in _ROLES))

    def _call(self, function: _Token) -> Node:
        if (name := function.text) not in _FUNCTIONS:
            advice = suggestion(name, _FUNCTIONS)
            raise self._error(function, f"{shown(name)} is not a function: {advice}")
        opening, arguments = self._tokens[self._at - 1], [self._comparison()]
        while self._take(","):
            arguments.append(self._comparison())
        self._close(opening)
        if (name == "abs") != (len(arguments) == 1):
            needs = "one value" if name == "abs" else "two values or more"
            raise self._error(function, f"{name} takes {needs}")
        return Operation(name, tuple(arguments))

    def _close(self, opening: _Token) -> None:
        if self._next.kind == "end":
            raise self._error(opening, "this ( is never closed")
        if not self._take(")"):
            raise self._unexpected("an operator or )")

    def _unexpected(self, wanted: str) -> ValueError:
        token = self._next
        got = "the end" if token.kind == "end" else shown(token.text)
        advice = _ADVICE.get(token.text)
        if not advice and token.kind == "name":
            advice = "put a field's name in `backticks` if it has blanks"
        return self._error(token, f"expected {wanted}, got {got}" + f": {advice}" * bool(advice))

    def _misplaced_text(self, token: _Token) -> ValueError:
        return self._error(
            token, "text can only be compared with a field, by == or !=. A name goes in `backticks`"
        )

    def _error(self, token: _Token, cause: str) -> ValueError:
        return ValueError(f"at character {token.start + 1} of {shown(self._expression)}, {cause}")
