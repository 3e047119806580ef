"""Ranks fields for `splits`, and grows and cross-validates the tree for `tree`."""

from collections.abc import Iterator

import numpy as np

from streamkpi.analysis.fields import MOST_CATEGORIES, NO_CATEGORY, OTHER, Codes, Values
from streamkpi.analysis.information import units_per_bit
from streamkpi.analysis.splits import MOST_CLASSES, Splits
from streamkpi.analysis.trees.hotspots import hotspots
from streamkpi.analysis.trees.rows import Attribute, Reservoir, Rows
from streamkpi.analysis.trees.tree import DEEPEST, Tree, cross_validated, stratified_folds
from streamkpi.api.reports import make_report
from streamkpi.api.trees.dataset import Dataset
from streamkpi.api.trees.targets import WRONG
from streamkpi.config.validation import make_config
from streamkpi.connectors.memory import RecordSource
from streamkpi.errors import ConfigError, InvalidEvent, SourceError, counted, shown
from streamkpi.metrics.base import Figures
from streamkpi.metrics.classification.classifier import class_order, lookalike_warning

_CLASSES, _WEIGHTS = 0, 1  # their keys in the reservoir; integers never clash with a field's name


def rank_fields(dataset: Dataset, base: str) -> Figures:
    try:
        units_per_bit(base)
    except ValueError as error:
        raise ConfigError(f"--{error}") from None
    splits = Splits()
    for classes, weights, fields in dataset.chunks():
        present, codes = np.unique(classes.codes, return_inverse=True)
        try:
            indices = splits.class_codes([classes.categories[code] for code in present])
        except InvalidEvent as error:
            raise ConfigError(f"--{error}") from None
        splits.add_validated(indices[codes], fields, weights)
    result = splits.result(base=base)
    return result | {"base": base} | dataset.figures(result["notes"])


def fold_field(folds: str | None) -> str | None:
    """The field that `--folds` names, unless it is a number."""
    if folds is None or not folds.lstrip("-").isdecimal():
        return folds
    if not 2 <= int(folds) <= 1000:
        raise ConfigError(f"--folds: give a number from 2 to 1,000, or a field, got {folds}")
    return None


def grow_tree(dataset: Dataset, folds: str | None, size: int) -> Figures:
    sample = Reservoir(size)
    for classes, weights, fields in dataset.chunks():
        rows = np.flatnonzero(weights > 0)
        weight_column = Values(weights / dataset.unit, [], np.full(len(weights), NO_CATEGORY))
        columns = [(_CLASSES, classes), (_WEIGHTS, weight_column), *fields.items()]
        sample.add(len(rows), {name: values[rows] for name, values in columns})
    data = _rows(sample, dataset.names)
    count = len(data.classes)
    tree = Tree(data, np.arange(count))
    sampled_from = sample.seen if sample.seen > count else None
    figures: Figures = tree.figures() | {"count": count, "sampled_from": sampled_from}
    _rescale(figures["tree"], dataset.unit)
    if dataset.is_of_errors:
        is_wrong = np.array(data.class_names)[data.classes] == WRONG
        figures["hotspots"] = list(hotspots(data, is_wrong))
    if folds:
        codes = _read_folds(folds, sample) if fold_field(folds) else _make_folds(data, int(folds))
        figures["validation"] = _cross_validation(data, codes) | {"folds": len(np.unique(codes))}
    return figures | dataset.figures(list(_notes(sample, data, tree, dataset.unit)))


def _rescale(node: Figures, unit: float) -> None:
    node["weight"], node["errors"] = node["weight"] * unit, node["errors"] * unit
    for branch in node.get("branches", []):
        _rescale(branch, unit)


def _rows(sample: Reservoir, names: list[str]) -> Rows:
    if not sample.seen:
        raise SourceError("every row weighs 0, so there is no tree")
    classes = sample.columns[_CLASSES]
    if len(classes.categories) > MOST_CLASSES:
        raise ConfigError(f"--target has more than the limit of {MOST_CLASSES:,} classes")
    class_names = sorted(classes.categories, key=class_order)
    indices = np.array([class_names.index(name) for name in classes.categories], np.intp)
    attributes = [Attribute.of(name, sample.columns[name]) for name in names]
    return Rows(attributes, class_names, indices[classes.codes], sample.columns[_WEIGHTS].numbers)


def _make_folds(data: Rows, count: int) -> Codes:
    if count > len(data.classes):
        raise ConfigError(f"--folds: {count} is more than the {counted(len(data.classes), 'row')}")
    return stratified_folds(data.classes, count)


def _read_folds(field: str, sample: Reservoir) -> Codes:
    values = sample.columns[field]
    if lacking := np.count_nonzero(values.codes == NO_CATEGORY):
        raise SourceError(f"--folds: {shown(field)} is missing in {counted(int(lacking), 'row')}")
    if not 2 <= (count := len(values.categories)) <= 1000:
        raise ConfigError(
            f"--folds: {shown(field)} names {counted(count, 'fold')}, and needs 2 to 1,000"
        )
    return values.codes


def _cross_validation(data: Rows, folds: Codes) -> Figures:
    names = data.class_names
    scores, priors = cross_validated(data, folds)
    # Shares that differ only by rounding are a tie, which the first class wins.
    predicted = np.argmax(scores >= scores.max(axis=1, keepdims=True) - 1e-12, axis=1)
    records = (
        {
            "y_true": names[data.classes[row]],
            "y_pred": names[predicted[row]],
            "y_score": dict(zip(names, scores[row].tolist(), strict=True)),
            "prior": dict(zip(names, priors[row].tolist(), strict=True)),
            "weight": float(data.weights[row]),
        }
        for row in range(len(folds))
    )
    config = make_config({"task": "multiclass", "fields": {"prior": "prior", "weight": "weight"}})
    return make_report({"predictions": RecordSource(records)}, config, for_frames=False).to_dict()


def _notes(sample: Reservoir, data: Rows, tree: Tree, unit: float) -> Iterator[str]:
    if sample.seen > len(data.classes):
        yield (
            f"It is from a random sample of {len(data.classes):,} of the {sample.seen:,} rows. "
            "--sample sets its size."
        )
    yield from lookalike_warning(data.class_names)
    for each in data.attributes:
        name, values = shown(each.name), sample.columns[each.name]
        yield from lookalike_warning(each.categories or [], f"values of {name}")
        if OTHER in (each.categories or ()):
            yield f"Past its commonest {MOST_CATEGORIES:,} values, {name} is pooled under {OTHER}."
        if each.categories is None and values.categories:
            word = shown(values.categories[0])
            yield f"{name} has text among its numbers, such as {word}, which is taken as missing."
    if unit == 1 and not 0.5 <= (mean := float(data.weights.mean())) <= 2:
        yield f"Weights count as rows, so their mean of {mean:.3g} changes the tree's size."
    if tree.is_cut_short:
        yield f"The tree stops at a depth of {DEEPEST}."
