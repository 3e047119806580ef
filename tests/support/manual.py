"""The README, the pages under docs/ and the examples."""

import re
import subprocess
import sys

import pytest

from support.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def page_named(name):
    return next(page for page in PAGES if page.name == name)


def blocks(language, *, on_spark=False):
    return [
        pytest.param(code, id=f"{page.name}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
        if ("pyspark" in code) == on_spark
    ]


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=120)
