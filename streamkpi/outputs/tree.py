"""The result of `tree`, in Weka's layout for a terminal, and drawn on a page."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from streamkpi.analysis.causes.sentences import percent
from streamkpi.errors import counted, printable
from streamkpi.metrics.base import Figures
from streamkpi.outputs.html.provenance import Provenance
from streamkpi.outputs.html.rendering import fill
from streamkpi.outputs.text.classification import classification_report
from streamkpi.outputs.text.formatting import as_plain_text, new_table, notes_text, spaced

_SPOT_HEADERS = ["where it is wrong most", "rows", "error rate", "elsewhere", "of all errors"]
_MOST_ROWS_UNFOLDED = 16  # about one screen
_NO_SPOT = "No combination of values has clearly more errors than the rest."


def render(figures: Figures) -> RenderableType:
    root = figures["tree"]
    lines = "\n".join(_lines(root, 0)) if "branches" in root else f": {_leaf(root)}"
    size = f"Number of leaves: {figures['leaves']:,}\nSize of the tree: {figures['size']:,}"
    sections: list[RenderableType] = [
        Text(printable(_heading(figures)), "bold"),
        Text(lines),
        Text(size),
    ]
    if figures.get("hotspots"):
        sections.append(new_table(_SPOT_HEADERS, (map(printable, row) for row in _spots(figures))))
    elif "hotspots" in figures:
        sections.append(Text(_NO_SPOT))
    if validation := figures.get("validation"):
        sections.append(Text(f"Cross-validation, in {validation['folds']:,} folds", "bold"))
        sections += classification_report(validation)
    return spaced([*sections, *notes_text(figures["notes"])])


def page(figures: Figures, provenance: Provenance) -> str:
    validation = figures.get("validation")
    return fill(
        "tree.html",
        **figures,
        heading=_heading(figures),
        provenance=provenance,
        open_levels=_open_levels(figures["tree"]),
        leaf_count=_leaf_count,
        condition=_condition,
        weights=_weights,
        spot_headers=_SPOT_HEADERS,
        spots=_spots(figures),
        no_spot=_NO_SPOT,
        report=validation and as_plain_text(spaced(classification_report(validation))),
    )


def _open_levels(root: Figures) -> int:
    """How many levels fit on a screen. The root's branches always show."""
    level, rows, depth = [root], 0, 0
    while level := [branch for node in level for branch in node.get("branches", [])]:
        rows += len(level)
        if rows > _MOST_ROWS_UNFOLDED:
            break
        depth += 1
    return max(depth, 1)


def _leaf_count(node: Figures) -> int:
    return sum(map(_leaf_count, node["branches"])) if "branches" in node else 1


def _heading(figures: Figures) -> str:
    rows = counted(figures["count"], "row")
    rows = f"a sample of {rows}" if figures["sampled_from"] else rows
    return f"A pruned C4.5 tree for {figures['target']}, from {rows}"


def _lines(node: Figures, depth: int) -> Iterator[str]:
    for branch in node["branches"]:
        line = f"{'|   ' * depth}{printable(node['field'])} {printable(_condition(branch))}"
        if "branches" in branch:
            yield line
            yield from _lines(branch, depth + 1)
        else:
            yield f"{line}: {_leaf(branch)}"


def _condition(test: Figures) -> str:
    value = test["value"]
    return f"{test['test']} {value if isinstance(value, str) else f'{value:.15g}'}"


def _leaf(node: Figures) -> str:
    return f"{printable(node['class'])} ({_weights(node)})"


def _weights(node: Figures) -> str:
    weight, errors = (round(float(node[key]), 2) for key in ("weight", "errors"))
    return f"{weight}/{errors}" if node["errors"] > 1e-6 else f"{weight}"


def _spots(figures: Figures) -> list[list[str]]:
    return [
        [
            "of the rest, " * bool(at)
            + " and ".join(f"{x['field']} {_condition(x)}" for x in spot["conditions"]),
            f"{spot['count']:,}",
            *(percent(spot[key]) for key in ("error_rate", "elsewhere", "share_of_errors")),
        ]
        for at, spot in enumerate(figures.get("hotspots", []))
    ]
