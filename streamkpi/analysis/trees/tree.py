"""A C4.5 decision tree, grown and pruned as Weka's J48 does with its defaults."""

import math
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np

from streamkpi.analysis.fields import Codes
from streamkpi.analysis.trees.node_tests import EPSILON, SplitChooser, SplitTest, WeightedRows
from streamkpi.analysis.trees.rows import Rows
from streamkpi.metrics.classification.classifier import whole
from streamkpi.metrics.inputs.columns import Floats

DEEPEST = 100

_CONFIDENCE = 0.25
_Z = NormalDist().inv_cdf(1 - _CONFIDENCE)
_PRUNING_MARGIN = 0.1  # a smaller tree wins unless it makes this many more errors


@dataclass
class _Node:
    subset: WeightedRows
    counts: Floats
    test: SplitTest | None = None
    children: list["_Node"] = field(default_factory=list)

    def leaves(self) -> list["_Node"]:
        return [leaf for child in self.children for leaf in child.leaves()] or [self]

    def size(self) -> int:
        return 1 + sum(child.size() for child in self.children)


class Tree:
    def __init__(self, data: Rows, training: Codes) -> None:
        self._data, self._chooser = data, SplitChooser(data, training)
        self.is_cut_short = False
        self._root = self._grow(WeightedRows(training, data.weights[training]), 0)
        self._collapse(self._root)
        self._prune(self._root)

    def probabilities(self, rows: Codes) -> Floats:
        found = np.zeros((len(self._data.classes), len(self._data.class_names)))
        self._predict(self._root, self._root.counts, WeightedRows(rows, np.ones(len(rows))), found)
        return found[rows]

    def figures(self) -> dict[str, Any]:
        root = self._root
        tree = self._describe(root, root.counts)
        return {"leaves": len(root.leaves()), "size": root.size(), "tree": tree}

    def _grow(self, subset: WeightedRows, depth: int) -> _Node:
        node = _Node(subset, subset.counts(self._data))
        if test := self._chooser.choose(subset, node.counts):
            if depth < DEEPEST:
                node.test = test
                node.children = [self._grow(part, depth + 1) for part in test.split(subset)]
            self.is_cut_short |= depth == DEEPEST
        return node

    def _collapse(self, node: _Node) -> None:
        """Drops each subtree that makes no fewer errors on its own rows than a leaf would."""
        if sum(_errors(leaf.counts) for leaf in node.leaves()) >= _errors(node.counts) - 1e-3:
            node.test, node.children = None, []
        for child in node.children:
            self._collapse(child)

    def _prune(self, node: _Node) -> None:
        """Replaces a subtree with a leaf, or with its largest branch, if that is no worse."""
        while node.children:
            for child in node.children:
                self._prune(child)
            sizes = np.array([child.counts.sum() for child in node.children])
            largest = node.children[np.flatnonzero(sizes >= sizes.max() - EPSILON)[-1]]
            as_leaf = _estimated_errors(node.counts)
            as_branch = self._estimated_errors_on(largest, node.subset)
            as_subtree = sum(_estimated_errors(leaf.counts) for leaf in node.leaves())
            if as_leaf < min(as_subtree, as_branch) + _PRUNING_MARGIN + EPSILON:
                node.test, node.children = None, []
            elif as_branch < as_subtree + _PRUNING_MARGIN + EPSILON:
                node.test, node.children = largest.test, largest.children
                self._redistribute(node, node.subset)
            else:
                return

    def _estimated_errors_on(self, node: _Node, subset: WeightedRows) -> float:
        if not node.test:
            return _estimated_errors(subset.counts(self._data))
        return sum(map(self._estimated_errors_on, node.children, node.test.split(subset)))

    def _redistribute(self, node: _Node, subset: WeightedRows) -> None:
        node.subset, node.counts = subset, subset.counts(self._data)
        parts = node.test.split(subset) if node.test else []
        for child, part in zip(node.children, parts, strict=True):
            self._redistribute(child, part)

    def _predict(self, node: _Node, parent: Floats, subset: WeightedRows, found: Floats) -> None:
        if not node.test:
            counts = node.counts if node.counts.sum() > EPSILON else parent
            found[subset.rows] += np.outer(subset.weights, counts / counts.sum())
            return
        sizes = np.array([child.counts.sum() for child in node.children])
        parts = node.test.split(subset, sizes / sizes.sum())
        for child, part in zip(node.children, parts, strict=True):
            if len(part.rows):
                self._predict(child, node.counts, part, found)

    def _describe(self, node: _Node, parent: Floats) -> dict[str, Any]:
        counts = node.counts if node.counts.sum() > EPSILON else parent
        names, test = self._data.class_names, node.test
        figures: dict[str, Any] = {
            "class": names[np.argmax(counts >= counts.max() * (1 - 1e-9))],
            "weight": whole(float(node.counts.sum())),
            "errors": whole(_errors(node.counts)),
        }
        if not test:
            return figures
        conditions: list[tuple[str, object]] = [("<=", test.threshold), (">", test.threshold)]
        if test.attribute.categories is not None:
            conditions = [("=", value) for value in test.attribute.categories]
        branches = [
            {"test": operator, "value": value} | self._describe(child, counts)
            for (operator, value), child in zip(conditions, node.children, strict=True)
        ]
        return figures | {"field": test.attribute.name, "branches": branches}


def _errors(counts: Floats) -> float:
    return float(counts.sum() - counts.max())


def _estimated_errors(counts: Floats) -> float:
    """A leaf's errors, at the upper end of their confidence interval."""
    total = float(counts.sum())
    return _upper_bound(total, _errors(counts)) if total > EPSILON else 0


def _upper_bound(total: float, errors: float) -> float:
    if errors < 1:  # the normal approximation fails here, and the bound for none is exact
        without: float = total * (1 - _CONFIDENCE ** (1 / total))
        return errors + without + errors * (_upper_bound(total, 1) - 1 - without)
    if errors + 0.5 >= total:
        return max(total, errors)
    rate, spread = (errors + 0.5) / total, _Z**2 / total
    margin = math.sqrt(spread * (rate * (1 - rate) + spread / 4))
    return total * (rate + spread / 2 + margin) / (1 + spread)


def stratified_folds(classes: Codes, count: int) -> Codes:
    """Each row's fold, at random but seeded, with each class dealt out evenly."""
    order = np.random.default_rng(1).permutation(len(classes))
    folds = np.empty(len(classes), np.intp)
    folds[order[np.argsort(classes[order], kind="stable")]] = np.arange(len(classes)) % count
    return folds


def cross_validated(data: Rows, folds: Codes) -> tuple[Floats, Floats]:
    """Each row's probabilities from a tree of the other folds, and those folds' class shares."""
    scores, priors = np.zeros((2, len(folds), len(data.class_names)))
    for fold in np.unique(folds):
        held_out, training = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        scores[held_out] = Tree(data, training).probabilities(held_out)
        counts = WeightedRows(training, data.weights[training]).counts(data) + 1
        priors[held_out] = counts / counts.sum()
    return scores.clip(0, 1), priors
