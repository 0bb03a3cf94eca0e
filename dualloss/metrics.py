"""Detection metrics for scores on which higher means more bonafide.

`bonafide_label` says which label is bonafide; every other is a spoof. Pass the spec's own.
"""

from typing import Any, NamedTuple

import numpy as np

from dualloss import ops
from dualloss.backends.dispatch import backend_of
from dualloss.frameworks import Array

__all__ = ["DetCurve", "det_curve", "eer", "min_dcf"]


class DetCurve(NamedTuple):
    """Error rates when scores at or above each threshold are accepted. Ties move together."""

    thresholds: Array
    false_rejection: Array
    false_acceptance: Array


def det_curve(labels: Any, scores: Any, *, bonafide_label: int = 1) -> DetCurve:
    """Every label other than `bonafide_label` is a spoof."""
    labels, scores = _vector("labels", labels), _vector("scores", scores)
    if len(labels) != len(scores):
        raise ValueError(f"got {len(labels)} labels and {len(scores)} scores")
    if (labels != np.round(labels)).any():
        raise ValueError("labels must be whole numbers; the order is (labels, scores)")
    bonafide, spoof = (
        np.sort(scores[labels == bonafide_label]),
        np.sort(scores[labels != bonafide_label]),
    )
    if not (len(bonafide) and len(spoof)):
        raise ValueError(
            f"labels must hold both kinds, got {len(bonafide)} bonafide (label {bonafide_label}) "
            f"and {len(spoof)} spoof"
        )
    thresholds = np.unique(scores)
    rejected = np.append(np.searchsorted(bonafide, thresholds), len(bonafide))
    accepted = np.append(len(spoof) - np.searchsorted(spoof, thresholds), 0)
    return DetCurve(np.append(thresholds, np.inf), rejected / len(bonafide), accepted / len(spoof))


def eer(labels: Any, scores: Any, *, bonafide_label: int = 1) -> float:
    """The equal error rate, as a fraction: the mean of the two rates where they are closest.

    >>> round(eer([1, 1, 1, 0, 0, 0, 0], [0.9, 0.6, 0.2, 0.6, 0.1, 0.3, -1]), 6)
    0.291667
    """
    _, rejection, acceptance = det_curve(labels, scores, bonafide_label=bonafide_label)
    closest = np.argmin(np.abs(rejection - acceptance))
    return float(rejection[closest] + acceptance[closest]) / 2


def min_dcf(
    labels: Any,
    scores: Any,
    *,
    bonafide_label: int = 1,
    spoof_prior: float = 0.05,
    miss_cost: float = 1.0,
    false_alarm_cost: float = 10.0,
) -> float:
    """The least detection cost over all thresholds, over that of the better fixed decision.

    The defaults are ASVspoof 5's.
    """
    miss, false_alarm = miss_cost * (1 - spoof_prior), false_alarm_cost * spoof_prior
    if not (0 < spoof_prior < 1 and miss > 0 and false_alarm > 0):
        raise ValueError(
            "spoof_prior must be between 0 and 1 and both costs above 0, got "
            f"{spoof_prior}, {miss_cost} and {false_alarm_cost}"
        )
    _, rejection, acceptance = det_curve(labels, scores, bonafide_label=bonafide_label)
    return float(np.min(miss * rejection + false_alarm * acceptance) / min(miss, false_alarm))


def _vector(name: str, values: Any) -> Array:
    if hasattr(values, "shape") and ops.dtype_name(values) == "bfloat16":
        values = ops.cast(values, "float32")
    if np.ma.is_masked(values):
        raise TypeError(f"{name} is a masked array; pass only the entries that count")
    values = np.asarray(backend_of(values).to_numpy(values))
    if values.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be numbers, got {values.ravel()[:2].tolist()}")
    values = values.astype(np.float64)
    if values.ndim != 1:
        raise ValueError(f"{name} must have one entry for each example, got shape {values.shape}")
    if np.isnan(values).any():
        raise ValueError(f"{name} must hold no NaN, got one at index {np.isnan(values).argmax()}")
    return values
