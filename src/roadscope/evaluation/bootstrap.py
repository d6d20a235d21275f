"""A bootstrap confidence interval for mAP@0.5."""

from collections.abc import Sequence

import numpy as np

from roadscope.evaluation.matching import ClassMatches

RESAMPLE_COUNT = 500
_RECALL_LEVELS = np.linspace(0, 1, 101)
_MAX_DETECTIONS = 20_000  # per class, by score; the rest have no visible effect on the interval


def compute_map50_interval(class_matches: Sequence[ClassMatches]) -> tuple[float, float]:
    """Return the 95% interval of the mean AP over `class_matches`, by resampling the images."""
    image_count = len(class_matches[0].target_counts)
    probabilities = np.full(image_count, 1 / image_count)
    resamples = np.random.default_rng(0).multinomial(image_count, probabilities, RESAMPLE_COUNT)
    ap_by_class = []
    for matches in class_matches:
        order = np.lexsort((matches.is_true_positive, -matches.scores))[:_MAX_DETECTIONS]
        is_true_positive = matches.is_true_positive[order]
        image_indices = matches.image_indices[order]
        ap_by_class.append(
            [
                _compute_weighted_ap(
                    is_true_positive, weights[image_indices], weights @ matches.target_counts
                )
                for weights in resamples
            ]
        )
    mean_aps = np.ma.masked_invalid(ap_by_class).mean(0).compressed()
    lower, upper = np.percentile(mean_aps, [2.5, 97.5]).tolist()
    return lower, upper


def _compute_weighted_ap(
    is_true_positive: np.ndarray, weights: np.ndarray, target_count: int
) -> float:
    """Return the AP of detections, sorted by score, that are each repeated `weights` times."""
    if not target_count:
        return np.nan
    true_positives = np.cumsum(weights * is_true_positive)
    precision = np.append(true_positives / np.maximum(np.cumsum(weights), 1), 0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(true_positives / target_count, _RECALL_LEVELS)].mean())
