"""Scores in the forms that models give them, against scikit-learn."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, log_loss, roc_auc_score

from streamkpi import ConfigError, Monitor, report
from support.files import written
from support.records import as_jsonl
from support.stores import rejects


def made_up(classes):
    random = np.random.default_rng(classes)
    scores = random.dirichlet(np.ones(classes), 80).round(6)
    scores[:, -1] = (1 - scores[:, :-1].sum(axis=1)).round(6)
    return [int(random.choice(classes, p=row)) for row in scores], scores


def objects(row, label="label", score="score", name=str):
    return [{label: name(at), score: row[at]} for at in map(int, np.argsort(row)[::-1])]


FORMS = {
    "list": lambda row: {"probabilities": row},
    "numpy's text": lambda row: {"proba": str(np.array(row))},
    "numpy's repr": lambda row: {"y_score": repr(np.array(row, np.float64))},
    "a batch of one": lambda row: {"output": [row]},
    "dense vector": lambda row: {"probability": {"type": 1, "values": row}},
    "sparse vector": lambda row: {
        "probability": {"type": 0, "size": len(row), "indices": [*range(len(row))], "values": row}
    },
    "hugging face": lambda row: {"scores": objects(row)},
    "bigquery": lambda row: {
        "predicted_label": str(np.argmax(row)),
        "predicted_label_probs": objects(row, score="prob"),
    },
    "p_*": lambda row: {f"p_{at}": score for at, score in enumerate(row)},
    "h2o": lambda row: (
        {"predict": int(np.argmax(row)), "price": 5}
        | {f"p{at}": score for at, score in enumerate(row)}
    ),
    "tidymodels": lambda row: (
        {".pred_class": int(np.argmax(row))}
        | {f".pred_{at}": score for at, score in enumerate(row)}
    ),
}


def saved(folder, kind, records):
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(records), folder / "log")
        return folder / "log"
    if kind == "records":
        return records
    return written(folder, as_jsonl(records) if kind == "json" else pd.DataFrame(records).to_csv())


@pytest.mark.parametrize("kind", ["records", "json", "csv", "parquet"])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("form", FORMS)
def test_scores_are_found_without_flags(tmp_path, form, classes, kind):
    labels, scores = made_up(classes)
    records = [{"label": y} | FORMS[form](p) for y, p in zip(labels, scores.tolist(), strict=True)]
    result = report(saved(tmp_path, kind, records)).to_dict()
    metrics = result["metrics"]
    assert (result["task"], metrics["count"]) == (["binary", "multiclass"][classes - 2], 80)
    assert metrics["log_loss"] == pytest.approx(log_loss(labels, scores))
    assert metrics["accuracy"] == accuracy_score(labels, scores.argmax(axis=1))
    if classes == 2:
        assert metrics["roc_auc"] == pytest.approx(roc_auc_score(labels, scores[:, 1]))


@pytest.mark.parametrize(
    ("field", "write", "positive"),
    [
        ("s", lambda row: {"s": objects(row, name=["ham", "SPAM"].__getitem__)}, "spam"),
        ("s", lambda row: {"s": objects(row, name=["ham", "spam"].__getitem__)[:1]}, "spam"),
        ("s", lambda row: {"s": objects(row, name="LABEL_{}".format)}, None),
        ("s", lambda row: {"s": np.array(row)}, None),
        ("s", lambda row: {"s": row[1:]}, None),
        ("p_*", lambda row: {"p_ham": row[0], "p_spam": row[1]}, "spam"),
    ],
)
def test_a_binary_monitor_takes_the_positive_classs_score(field, write, positive):
    labels, scores = made_up(2)
    with Monitor(fields={"y_score": field}, positive=positive) as monitor:
        for label, row in zip(labels, scores.tolist(), strict=True):
            record = {"y_true": ["ham", "spam"][label] if positive else label} | write(row)
            monitor.update(record)
            for value in record.values():  # the caller may reuse its buffer
                if isinstance(value, np.ndarray):
                    value[:] = 0
    assert monitor.query().to_dict()["metrics"]["log_loss"] == pytest.approx(
        log_loss(labels, scores)
    )


@pytest.mark.parametrize("names", [["cat", "dog", "eel"], [1, 2, 3]])
def test_positions_are_never_taken_for_other_classes(tmp_path, names):
    labels, scores = made_up(3)
    records = [
        {"y_true": names[y], "y_score": p} for y, p in zip(labels, scores.tolist(), strict=True)
    ]
    with pytest.raises(ConfigError, match="its classes are 0 to 2, but y_true is"):
        report(records)
    with Monitor(state=tmp_path / "s.db", task="multiclass") as monitor:
        monitor.consume(written(tmp_path, as_jsonl(records)))
    assert "its classes are 0 to 2" in rejects(monitor.config)[0][1]


def test_scores_of_other_classes_than_the_labels_are_refused():
    labels, scores = made_up(3)
    pairs = zip(labels, scores.tolist(), strict=True)
    with pytest.raises(ConfigError, match=r"scores the classes .*LABEL_0.* but the labels are"):
        report([{"label": y, "scores": objects(p, name="LABEL_{}".format)} for y, p in pairs])


def test_two_fields_of_scores_need_a_flag():
    record = {"label": 1, "old_probs": [0.4, 0.6], "new_probs": [0.3, 0.7]}
    with pytest.raises(ConfigError, match="'old_probs' and 'new_probs', and each could be y_score"):
        report([record] * 3)
    fields = {"y_score": "old_probs", "challenger": "new_probs"}
    comparison = report([record] * 3, fields=fields).to_dict()["comparison"]
    assert comparison["candidate"]["metrics"]["log_loss"] == pytest.approx(-np.log(0.7))


def test_only_the_likeliest_class_gives_no_loss():
    labels, scores = made_up(3)
    pairs = zip(labels, scores.tolist(), strict=True)
    metrics = report([{"label": y, "scores": objects(p)[:1]} for y, p in pairs]).to_dict()[
        "metrics"
    ]
    assert (metrics["accuracy"], metrics["log_loss"]) == (
        accuracy_score(labels, scores.argmax(1)),
        None,
    )


def test_rows_with_their_own_labels_stay_a_batch(tmp_path):
    rows = [{"label": 1, "score": 0.9}, {"label": 0, "score": 0.7}, {"label": 1, "score": 0.6}]
    path = written(tmp_path, (json.dumps({"rows": rows}) + "\n") * 2)
    assert report(path).to_dict()["metrics"]["count"] == 6


@pytest.mark.parametrize(
    "text",
    [
        "prediction\n1,1:yes,1:yes,,0.9\n2,2:no,1:yes,+,0.6\n3,2:no,2:no,,0.8\n4,1:?,2:no,,0.7\n",
        "distribution,\n1,1:yes,1:yes,,*0.9,0.1\n2,2:no,1:yes,+,*0.6,0.4\n"
        "3,2:no,2:no,,0.2,*0.8\n4,1:?,2:no,,0.3,*0.7\n",
    ],
)
@pytest.mark.parametrize("positive", [None, "1:yes"])
def test_wekas_predictions(tmp_path, text, positive):
    path = written(
        tmp_path, f"\n=== Predictions on test data ===\n\ninst#,actual,predicted,error,{text}\n"
    )
    result = report(path, positive=positive).to_dict()
    assert (result["task"], result["metrics"]["count"], result["events"]["unlabelled"]) == (
        "binary",
        3,
        1,
    )
    assert result["metrics"]["log_loss"] == pytest.approx(log_loss([1, 0, 0], [0.9, 0.6, 0.2]))


@pytest.mark.parametrize(
    "other",
    [
        {"feature_scores": [0.7, 0.3]},
        {"raw_output": [0.5, 0.6]},
        {"entities": [{"name": "Oslo", "score": 0.9}]},
    ],
)
def test_another_list_does_not_displace_the_score(other):
    result = report([{"y_true": 1, "score": 0.9} | other, {"y_true": 0, "score": 0.1} | other])
    assert result.to_dict()["metrics"]["brier"] == pytest.approx(0.01)


@pytest.mark.parametrize("positive", [None, "cat"])
@pytest.mark.parametrize(
    "write",
    [
        lambda row, name: {"probs": row},
        lambda row, name: {f"prob_{at}": score for at, score in enumerate(row)},
        lambda row, name: {"shap_scores": [-x for x in row]},
        lambda row, name: {"output": objects(row, name=name)[:1]},
    ],
)
def test_scores_that_cannot_be_used_leave_the_predicted_label(write, positive):
    labels, scores = made_up(3)
    name = ["cat", "dog", "eel"].__getitem__
    records = [
        {"y_true": name(y), "y_pred": name(np.argmax(p))} | write(p, name)
        for y, p in zip(labels, scores.tolist(), strict=True)
    ]
    metrics = report(records, positive=positive).to_dict()["metrics"]
    pair = [np.equal(x, 0) if positive else x for x in (labels, scores.argmax(1))]
    assert (metrics["accuracy"], metrics["log_loss"]) == (accuracy_score(*pair), None)


@pytest.mark.parametrize(
    ("truth", "score", "positive", "message"),
    [
        (2, [0.2, 0.8], 1, "its classes are 0 to 1, but y_true is 2"),
        ("dog", [{"label": "dog", "score": 0.4}], "cat", "['dog'], and not 'cat'"),
    ],
)
def test_a_positive_score_is_never_made_up(tmp_path, truth, score, positive, message):
    with Monitor(state=tmp_path / "s.db", positive=positive) as monitor:
        monitor.consume(written(tmp_path, as_jsonl([{"y_true": truth, "y_score": score}])))
    assert message in rejects(monitor.config)[0][1]


def test_a_report_refuses_a_positive_class_that_is_not_its_position():
    records = [{"y_true": 1, "probs": [0.9, 0.1]}, {"y_true": 2, "probs": [0.2, 0.8]}] * 5
    with pytest.raises(ConfigError, match="its classes are 0 to 1, but y_true is '2'"):
        report(records, positive=1)
