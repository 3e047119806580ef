"""Every metric again, from scikit-learn and NumPy alone."""

import math
import warnings

import numpy as np
from sklearn import metrics as sk
from sklearn.preprocessing import MultiLabelBinarizer


def quietly(function):
    def call(*arguments):
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)

    return call


def ratio(part, whole):
    return part / whole if whole else math.nan


def binary(y_true, y_score, weight=None, threshold=0.5):
    count = len(y_true)
    weight = np.ones(count) if weight is None else np.asarray(weight, float)
    # scikit-learn takes a class of zero weight for one that occurred.
    y, score, w = (np.asarray(column)[weight > 0] for column in (y_true, y_score, weight))
    predicted = (score >= threshold).astype(int)
    cells = sk.confusion_matrix(y, predicted, labels=[0, 1], sample_weight=w)
    tn, fp, fn, tp = cells.ravel().tolist()
    both = len(set(y)) == 2
    on_labels = {"y_true": y, "y_pred": predicted, "sample_weight": w}
    with warnings.catch_warnings(action="ignore"):
        result = {
            "count": count,
            "accuracy": sk.accuracy_score(**on_labels),
            "balanced_accuracy": sk.balanced_accuracy_score(**on_labels),
            "precision": sk.precision_score(**on_labels, zero_division=np.nan),
            "recall": sk.recall_score(**on_labels, zero_division=np.nan),
            "f1": sk.f1_score(**on_labels, zero_division=np.nan),
            "tnr": ratio(tn, tn + fp),
            "fpr": ratio(fp, tn + fp),
            "fnr": ratio(fn, fn + tp),
            "jaccard": sk.jaccard_score(**on_labels) if tp + fp + fn else math.nan,
            "mcc": (
                sk.matthews_corrcoef(**on_labels) if both and len(set(predicted)) == 2 else math.nan
            ),
            "kappa": sk.cohen_kappa_score(y, predicted, labels=[0, 1], sample_weight=w),
        }
    result |= dict.fromkeys(["log_loss", "brier", "ece"], math.nan)
    if ((score >= 0) & (score <= 1)).all():
        decile = np.minimum((score * 10).astype(int), 9)
        result["log_loss"] = sk.log_loss(y, score, labels=[0, 1], sample_weight=w)
        result["brier"] = np.average((y - score) ** 2, weights=w)
        result["ece"] = np.abs(np.bincount(decile, w * (y - score))).sum() / w.sum()
    return result | ranking(y, score, w)


def ranking(y, score, w=None):
    result = dict.fromkeys(["roc_auc", "average_precision", "ks"], math.nan)
    if np.any(y):
        result["average_precision"] = sk.average_precision_score(y, score, sample_weight=w)
        if not np.all(y):
            fpr, tpr, _ = sk.roc_curve(y, score, sample_weight=w, drop_intermediate=False)
            result["roc_auc"] = sk.roc_auc_score(y, score, sample_weight=w)
            result["ks"] = np.abs(tpr - fpr).max()
    return result


def median(values, weight):
    return np.median(np.repeat(values, weight))


def regression(y_true, y_pred, weight=None):
    """Weights must be whole: a weighted median is that of the events repeated."""
    count = len(y_true)
    weight = np.ones(count, int) if weight is None else np.asarray(weight)
    y, p = (np.asarray(column, float)[weight > 0] for column in (y_true, y_pred))
    w = weight[weight > 0]
    e, known = y - p, y != 0
    sizes = np.abs(y) + np.abs(p)
    pair = {"y_true": y, "y_pred": p, "sample_weight": w}
    return {
        "count": count,
        "mae": sk.mean_absolute_error(**pair),
        "mse": sk.mean_squared_error(**pair),
        "rmse": sk.root_mean_squared_error(**pair),
        "rmsle": sk.root_mean_squared_log_error(**pair) if min(*y, *p) > -1 else math.nan,
        "r2": sk.r2_score(**pair) if len(set(y)) > 1 else math.nan,
        "mape": ratio((w[known] * np.abs(e[known] / y[known])).sum(), w[known].sum()),
        "smape": np.average(2 * np.abs(e) / np.where(sizes, sizes, 1), weights=w),
        "wape": ratio((w * np.abs(e)).sum(), (w * np.abs(y)).sum()),
        "mean_error": np.average(e, weights=w),
        "max_error": sk.max_error(y, p),
        "median_absolute_error": median(np.abs(e), w),
        "mad": median(np.abs(e - median(e, w)), w),
        **{f"error_p{x}": np.percentile(np.repeat(np.abs(e), w), x) for x in (90, 95, 99)},
    }


def quantile(y_true, y_pred, levels, weight=None):
    """`y_pred` has a column for each level."""
    y, columns = np.asarray(y_true, float), dict(zip(levels, np.transpose(y_pred), strict=True))
    losses = [
        sk.mean_pinball_loss(y, column, alpha=level, sample_weight=weight)
        for level, column in columns.items()
    ]
    result = {"count": len(y), "pinball_loss": np.mean(losses), "wis": 2 * np.mean(losses)}
    result |= dict.fromkeys(["mae", "interval_coverage", "interval_width"], math.nan)
    if 0.5 in columns:
        result["mae"] = sk.mean_absolute_error(y, columns[0.5], sample_weight=weight)
    if lows := [x for x in levels if x < 0.5 and round(1 - x, 9) in columns]:
        low, high = columns[min(lows)], columns[round(1 - min(lows), 9)]
        result["interval_coverage"] = np.average((low <= y) & (y <= high), weights=weight)
        result["interval_width"] = np.average(high - low, weights=weight)
    return result


AVERAGED = {
    "precision": sk.precision_score,
    "recall": sk.recall_score,
    "f1": sk.f1_score,
    "jaccard": sk.jaccard_score,
}


def averaged(y, predicted, w, averages, **options):
    return {
        f"{name}_{average}": score(
            y, predicted, average=average, sample_weight=w, zero_division=0, **options
        )
        for name, score in AVERAGED.items()
        for average in averages
    }


@quietly
def multiclass(y_true, y_score, weight=None):
    """Each score is a mapping, whose first highest entry is the prediction."""
    y = np.array(y_true)
    w = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    predicted = np.array([max(scores, key=scores.get) for scores in y_score])
    seen = sorted({*y, *predicted})
    classes = sorted({*seen, *(name for scores in y_score for name in scores)})
    p = np.array([[scores.get(name, 0) for name in classes] for scores in y_score], float)
    hot = y[:, None] == np.array(classes)
    prior = (w @ hot + 1) / (w.sum() + len(classes))
    varies = len(set(y[w > 0])) > 1 and len(set(predicted[w > 0])) > 1
    result = {
        "count": len(y),
        "accuracy": sk.accuracy_score(y, predicted, sample_weight=w),
        "balanced_accuracy": sk.balanced_accuracy_score(y, predicted, sample_weight=w),
        "mcc": sk.matthews_corrcoef(y, predicted, sample_weight=w) if varies else math.nan,
        "kappa": sk.cohen_kappa_score(y, predicted, sample_weight=w),
        "log_loss": np.average(-np.log(p[hot].clip(2**-52, 1 - 2**-52)), weights=w),
        "probability_mae": np.average(np.abs(p - hot).mean(axis=1), weights=w),
        "probability_rmse": np.average(np.square(p - hot).mean(axis=1), weights=w) ** 0.5,
        "rae": ratio((w @ np.abs(p - hot)).sum(), (w @ np.abs(prior - hot)).sum()),
        "rrse": ratio((w @ np.square(p - hot)).sum(), (w @ np.square(prior - hot)).sum()) ** 0.5,
    } | averaged(y, predicted, w, ["macro", "micro", "weighted"])
    if ((p < 0) | (p > 1))[w > 0].any():
        losses = ["log_loss", "probability_mae", "probability_rmse", "rae", "rrse"]
        result |= dict.fromkeys(losses, math.nan)
    columns = [classes.index(name) for name in seen]
    areas = [ranking(hot[w > 0, at], p[w > 0, at], w[w > 0]) for at in columns]
    for name in ("roc_auc", "average_precision"):
        values = np.array([each[name] for each in areas])
        values = values if np.isnan(values).all() else np.nan_to_num(values)
        result[f"{name}_macro"] = values.mean()
        result[f"{name}_weighted"] = np.average(values, weights=(w @ hot)[columns])
    return result


@quietly
def multilabel(y_true, y_pred, weight=None):
    """Some event of some weight must have two true labels, or scikit-learn sees another task."""
    binarizer = MultiLabelBinarizer().fit([*y_true, *y_pred])
    y, predicted = binarizer.transform(y_true), binarizer.transform(y_pred)
    w = np.ones(len(y)) if weight is None else np.asarray(weight, float)
    result = {
        "count": len(y),
        "hamming_loss": sk.hamming_loss(y, predicted, sample_weight=w),
        "subset_accuracy": sk.accuracy_score(y, predicted, sample_weight=w),
    } | averaged(y, predicted, w, ["macro", "micro", "weighted", "samples"])
    return result if (w @ predicted).any() else result | {"precision_micro": math.nan}
