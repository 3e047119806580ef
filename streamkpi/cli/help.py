"""A command's `--help`. Typer would show an argument as `{FILE...}...` and `<list[str]>`."""

from typing import Any

from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    """Shows each argument by its metavar alone."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(name for name, _ in self._arguments())]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options = [x for x in self.get_params(ctx) if not isinstance(x, TyperArgument)]
        with formatter.section("Arguments"):
            formatter.write_dl(self._arguments())
        with formatter.section("Options"):
            formatter.write_dl([row for x in options if (row := x.get_help_record(ctx))])

    def _arguments(self) -> list[tuple[str, str]]:
        return [
            (x.metavar or "", x.help or "") for x in self.params if isinstance(x, TyperArgument)
        ]
