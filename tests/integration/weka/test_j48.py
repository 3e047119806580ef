"""The tree, against Weka's own J48."""

import csv
import io
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from streamkpi import report
from streamkpi.analysis.trees.rows import Attribute, Rows
from streamkpi.analysis.trees.tree import Tree
from streamkpi.outputs.text.formatting import as_plain_text
from streamkpi.outputs.tree import render
from support.files import written
from support.maven import jars


def made_up(seed):
    """Numbers and categories, with noise, and for some seeds with gaps or weights."""
    random = np.random.default_rng(seed)
    size, classes = int(random.choice([60, 300, 1200])), int(random.choice([2, 3, 5]))
    columns = [random.normal(size=size).round(2), random.integers(6, size=size) * 1.0]
    columns += [random.integers(n, size=size) * 1.0 for n in (2, 4, 25)]
    signal = (columns[0] > 0.3) + (columns[1] > 2) * columns[2] + (columns[3] == 1) * 2
    labels = np.where(random.random(size) < 0.3, random.integers(classes, size=size), signal)
    for column in columns[: 4 * (seed % 2)]:
        column[random.random(size) < 0.15] = np.nan
    names = [None, None, *([f"v{at}" for at in range(n)] for n in (2, 4, 25))]
    attributes = list(map(Attribute, "abcde", columns, names))
    weights = random.choice([0.5, 1, 2.25], size) if seed % 3 == 0 else np.ones(size)
    return Rows(
        attributes, [f"k{at}" for at in range(classes)], labels.astype(int) % classes, weights
    )


def as_arff(data, rows):
    def kind(names):
        return f"{{{','.join(names)}}}" if names else "numeric"

    def cell(each, value):
        return "?" if np.isnan(value) else each.categories[int(value)] if each.categories else value

    lines = [f"@attribute {each.name} {kind(each.categories)}" for each in data.attributes]
    lines = ["@relation r", *lines, f"@attribute class {kind(data.class_names)}", "@data"]
    for row in rows:
        cells = [cell(each, each.values[row]) for each in data.attributes]
        cells += [data.class_names[data.classes[row]], f"{{{data.weights[row]}}}"]
        lines.append(",".join(map(str, cells)))
    return "\n".join(lines)


def j48(folder, *arguments):
    offline = ["-Dweka.packageManager.offline=true", "-Dweka.packageManager.loadPackages=false"]
    java = ["java", "-XX:TieredStopAtLevel=1", *offline, "-cp"]
    java += [f"{jars(Path(__file__).with_name('pom.xml'))}/*", "weka.classifiers.trees.J48"]
    options = {"cwd": folder, "env": os.environ | {"WEKA_HOME": str(folder)}, "text": True}
    return subprocess.check_output([*java, "-t", "train.arff", *arguments], **options)


# In 15, a value is on the midpoint of a cut but for rounding.
@pytest.mark.parametrize("seed", sorted({15, *range(int(os.environ.get("EXAMPLES", "100")) // 10)}))
def test_it_is_the_tree_of_j48_and_predicts_as_that_does(seed, needs_java, tmp_path):
    data = made_up(seed)
    training, held = np.split(np.arange(len(data.classes)), [len(data.classes) * 4 // 5])
    for name, rows in (("train", training), ("test", held)):
        (tmp_path / f"{name}.arff").write_text(as_arff(data, rows))
    tree = Tree(data, training)
    figures = tree.figures() | {"target": "", "count": 0, "sampled_from": None, "notes": []}
    theirs = j48(tmp_path, "-no-cv").split("------------------\n")[1].split("Number of Leaves")[0]
    ours = as_plain_text(render(figures)).split("\n\n")[1]
    assert shape(ours) == shape(theirs)
    assert weights(ours) == pytest.approx(weights(theirs), abs=0.011)
    form = "weka.classifiers.evaluation.output.prediction.CSV -distribution -decimals 9"
    output = j48(tmp_path, "-T", "test.arff", "-classifications", form)
    table = output.split("distribution")[1]
    lines = list(csv.reader(io.StringIO(table.replace("*", ""))))[1 : len(held) + 1]
    assert tree.probabilities(held) == pytest.approx(np.array(lines)[:, 4:].astype(float), abs=1e-8)
    read = report(written(tmp_path, output)).to_dict()["metrics"]
    rows = zip(data.classes[held], tree.probabilities(held), strict=True)
    records = [{"y_true": y, "y_score": dict(enumerate(p))} for y, p in rows]
    assert (read["count"], read["accuracy"]) == (len(held), np.mean([x[1] == x[2] for x in lines]))
    assert read["log_loss"] == pytest.approx(
        report(records).to_dict()["metrics"]["log_loss"], abs=1e-5
    )


def shape(text):
    return [line.partition(" (")[0] for line in text.strip().splitlines()]


def weights(text):
    leaves = (line.partition(" (")[2].rstrip(")") for line in text.splitlines() if "(" in line)
    return [float(number) for leaf in leaves for number in [*leaf.split("/"), 0][:2]]
