"""Fills the templates. Every value is escaped, so users' text stays text."""

from functools import cache
from typing import Any


def fill(template: str, /, **values: Any) -> str:
    page: str = _environment().get_template(template).render(values)
    return page


@cache
def _environment() -> Any:
    import jinja2  # only pages need it

    return jinja2.Environment(
        loader=jinja2.PackageLoader("streamkpi.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
