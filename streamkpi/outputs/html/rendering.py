"""Fills the templates. Every value is escaped, so users' text stays text."""

import base64
import hashlib
from functools import cache, partial
from importlib.resources import files
from typing import Any, NamedTuple

import msgspec

from streamkpi.errors import legible
from streamkpi.outputs.text import formatting as cells

CHART_SCRIPTS = ("plotly.js", "charts.js", "controls.js", "print.js")


class Script(NamedTuple):
    text: str
    digest: str  # a page's content security policy allows only scripts with these hashes


def fill(template: str, /, **values: Any) -> str:
    zone = values["config"].shown_zone if "config" in values else "UTC"
    page: str = _environment(zone).get_template(template).render(values)
    return page


def prepare(zone: str, *templates: str) -> None:
    """Compiles templates ahead of time, so that the first request need not wait."""
    for name in templates:
        _environment(zone).get_template(name)


@cache
def script(name: str) -> Script:
    if name == "plotly.js":
        path = files("plotly") / "package_data" / "plotly.min.js"
    else:
        path = files("streamkpi.outputs") / "templates" / name
    text = path.read_text(encoding="utf-8")
    return Script(text, base64.b64encode(hashlib.sha256(text.encode()).digest()).decode())


@cache
def _environment(zone: str) -> Any:
    import jinja2  # only pages need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("streamkpi.outputs"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: legible(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_function"] = _as_json
    environment.filters |= {
        "number": cells.number,
        "amount": cells.amount,
        "percent": cells.percent,
        "minute": partial(cells.minute, zone=zone),
        "span": partial(span_text, zone=zone),
    }
    environment.globals["zone"] = zone
    return environment


def span_text(edges: dict[str, str], zone: str) -> str:
    if "source" in edges:
        return f"the reference, {edges['source']}"
    ends = [cells.minute(edges[edge], zone) for edge in ("start", "end")]
    if all(end.endswith(" 00:00") for end in ends):
        ends = [end.removesuffix(" 00:00") for end in ends]
    return f"{ends[0]} to {ends[1]} {zone}"


def _as_json(value: object, **_: object) -> str:
    """NaN and the infinities become null."""
    return msgspec.json.encode(value).decode()
