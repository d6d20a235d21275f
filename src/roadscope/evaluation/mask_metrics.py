"""Segmentation metrics, pooled over all pixels of a dataset."""

from collections import defaultdict
from collections.abc import Sequence

import cv2
import numpy as np

from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.samples import Sample
from roadscope.labels import MASK_CLASSES

TOLERANCE_PX = 2
_OFFSETS_PX = np.arange(-TOLERANCE_PX, TOLERANCE_PX + 1)
_TOLERANCE_KERNEL = (np.hypot(_OFFSETS_PX[:, None], _OFFSETS_PX) <= TOLERANCE_PX).astype(np.uint8)


def count_pixels(predicted: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return five pixel counts of two boolean (height, width) masks.

    They are: predicted, target, their intersection, predicted within `TOLERANCE_PX` of a target
    pixel, and target within `TOLERANCE_PX` of a predicted pixel.
    """
    masks = (
        predicted,
        target,
        predicted & target,
        predicted & _dilate_mask(target),
        target & _dilate_mask(predicted),
    )
    return np.array([np.count_nonzero(mask) for mask in masks])


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), _TOLERANCE_KERNEL).view(bool)


def count_sample_pixels(
    sample: Sample, label_map: np.ndarray, mask_classes: Sequence[str]
) -> dict[str, np.ndarray]:
    """Return `count_pixels` for each of `mask_classes` that `sample` has a mask of.

    `label_map` is (height, width), with 0 for background and `MASK_CLASSES` numbered from 1.
    """
    counts = {}
    for index, name in enumerate(MASK_CLASSES, 1):
        if name in sample.masks and name in mask_classes:
            mask = read_mask(sample.masks[name]).view(np.uint8)
            target = cv2.resize(mask, sample.size, interpolation=cv2.INTER_NEAREST_EXACT)
            # Damage overwrites road in `label_map`, but its pixels are still road.
            predicted = label_map > 0 if name == "road" else label_map == index
            counts[name] = count_pixels(predicted, target.view(bool))
    return counts


def compute_mask_metrics(
    sample_counts: Sequence[dict[str, np.ndarray]],
) -> dict[str, dict[str, float]]:
    """Return `iou`, and `f1` within `TOLERANCE_PX`, for each class that has a target pixel."""
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(5, np.int64))
    for counts_by_class in sample_counts:
        for name, counts in counts_by_class.items():
            totals[name] += counts
    metrics = {}
    for name, counts in totals.items():
        predicted, target, intersection, matched_predicted, matched_target = counts.tolist()
        if target:
            precision, recall = matched_predicted / max(predicted, 1), matched_target / target
            f1 = 2 * precision * recall / max(precision + recall, 1e-12)
            metrics[name] = {"iou": intersection / (predicted + target - intersection), "f1": f1}
    return metrics
