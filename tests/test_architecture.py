"""The shape of the package."""

import ast
import doctest
import importlib
import re
import subprocess
import sys
from collections import Counter

import pytest

import streamkpi
from streamkpi.metrics.task import TASKS
from support.data import ROOT

LAYERS = [
    *(
        "errors",
        "format1_pickles",
        "threads",
        "accumulators",
        "metrics",
        "times",
        "analysis",
        "alerts",
        "config",
    ),
    *("ingest", "state", "store", "join", "query", "rules", "engine"),
    *("connectors", "outputs", "api", "connectors.spark", "cli"),
]


def layer_of(module):
    name = module.removeprefix("streamkpi.") + "."
    return max((layer for layer in LAYERS if name.startswith(f"{layer}.")), key=len)


@pytest.mark.parametrize("layer", [x for x in LAYERS[3:] if x != "times"])
def test_imports_point_up_the_layers(layer):
    home = ROOT if layer.startswith("connectors") else ROOT / "streamkpi"
    imported = {
        layer_of(node.module)
        for path in (home / layer.replace(".", "/")).rglob("*.py*")
        if path.suffix in (".py", ".pyi")
        and layer_of(".".join(path.relative_to(home).parts)) == layer
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("streamkpi.")
    }
    assert imported
    assert imported <= set(LAYERS[: LAYERS.index(layer) + 1])


def test_no_class_name_means_two_things():
    sources = (path for top in ("streamkpi", "connectors") for path in (ROOT / top).rglob("*.py"))
    names = Counter(
        x for path in sources for x in re.findall(r"^class (\w+)", path.read_text(), re.M)
    )
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize(
    ("module", "allowed"),
    [("streamkpi", set()), ("streamkpi.cli.main", {"typer", "rich"})],
)
def test_importing_loads_nothing_heavy(module, allowed):
    script = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {
        "river",
        "pyarrow",
        "kafka",
        "msgspec",
        "sqlite3",
        "typer",
        "rich",
        "pandas",
        "pyspark",
    }
    assert heavy & set(loaded) <= allowed


def test_every_public_name_exists_and_is_on_the_api_page():
    page = (ROOT / "docs" / "reference" / "api.md").read_text()
    for name in streamkpi.__all__:
        assert getattr(streamkpi, name).__doc__
        assert name in page


@pytest.mark.parametrize(
    "module",
    [*(f"metrics.{name}" for name in (*TASKS, "recent")), "analysis.splits", "analysis.comparison"],
)
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"streamkpi.{module}"))
    assert attempted
    assert not failed
