"""Tuning the score threshold of each class on validation data."""

from collections.abc import Sequence

import numpy as np

from roadscope.evaluation.matching import match_by_class
from roadscope.evaluation.predictions import Predictions

_CANDIDATE_THRESHOLDS = np.arange(5, 96) / 100
_SMOOTHING_KERNEL = np.hanning(13) / np.hanning(13).sum()
_BOXES_FOR_FULL_WEIGHT = 20


def tune_thresholds(all_predictions: Sequence[Predictions]) -> dict[str, float]:
    """Return the threshold that maximizes F1, for each class that has a true positive.

    F1 is averaged over the datasets, so that the largest does not dominate. The curve is smoothed
    first, because the position of its exact maximum is noisy.
    """
    f1_curves: dict[str, np.ndarray] = {}
    for predictions in all_predictions:
        for name, matches in match_by_class(predictions).items():
            f1 = [matches.count_matches(t).compute_rates()["f1"] for t in _CANDIDATE_THRESHOLDS]
            weight = min(1, matches.target_count / _BOXES_FOR_FULL_WEIGHT)
            f1_curves[name] = f1_curves.get(name, 0) + np.array(f1) * weight
    return {
        name: float(_CANDIDATE_THRESHOLDS[np.convolve(curve, _SMOOTHING_KERNEL, "same").argmax()])
        for name, curve in f1_curves.items()
        if curve.any()
    }
