"""Matching detections to ground truth at IoU 0.5, for precision, recall, F1 and confusion."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from roadscope.boxes import Detection, box_areas, box_intersections, box_iou
from roadscope.datasets.samples import Sample
from roadscope.evaluation.predictions import Predictions

MATCH_IOU = 0.5


class MatchCounts(NamedTuple):
    true_positives: int
    predictions: int
    targets: int

    def compute_rates(self) -> dict[str, float]:
        return {
            "precision": self.true_positives / max(self.predictions, 1),
            "recall": self.true_positives / max(self.targets, 1),
            "f1": 2 * self.true_positives / max(self.predictions + self.targets, 1),
        }


class ClassMatches(NamedTuple):
    """All detections of one class, and whether each matches a ground-truth box."""

    scores: np.ndarray  # (detections,)
    is_true_positive: np.ndarray  # (detections,)
    image_indices: np.ndarray  # (detections,)
    target_counts: np.ndarray  # (images,): the number of ground-truth boxes in each image

    @property
    def target_count(self) -> int:
        return int(self.target_counts.sum())

    def count_matches(self, score_threshold: float) -> MatchCounts:
        keep_mask = self.scores >= score_threshold
        true_positives = int(self.is_true_positive[keep_mask].sum())
        return MatchCounts(true_positives, int(keep_mask.sum()), self.target_count)


def match_detections(
    sample: Sample, detections: Sequence[Detection], require_same_class: bool
) -> list[tuple[Detection, int | None]]:
    """Match `detections` greedily, by descending score, to the annotations of `sample`.

    Each detection takes the unmatched box with the highest IoU, preferring its own class, and is
    returned with that annotation's index or None. An unmatched one in a crowd region is omitted.
    """
    sorted_detections = sorted(detections, key=lambda detection: -detection.score)
    if not sorted_detections or not sample.annotations:
        return [(detection, None) for detection in sorted_detections]
    boxes, target_boxes = np.array([d.box for d in sorted_detections]), sample.get_boxes()
    is_crowd = np.array([a.crowd for a in sample.annotations])
    is_same_class = np.array(
        [[a.label == d.label for a in sample.annotations] for d in sorted_detections]
    )
    ious = box_iou(boxes, target_boxes) * ~is_crowd * (is_same_class if require_same_class else 1)
    is_inside = box_intersections(boxes, target_boxes) >= MATCH_IOU * box_areas(boxes)[:, None]
    is_in_crowd = is_inside & is_crowd & is_same_class
    matches: list[tuple[Detection, int | None]] = []
    for row, detection in enumerate(sorted_detections):
        candidates = ious[row] >= MATCH_IOU
        if candidates.any():
            target_index = int(np.where(candidates, ious[row] + is_same_class[row], 0).argmax())
            ious[:, target_index] = 0
            matches.append((detection, target_index))
        elif not is_in_crowd[row].any():
            matches.append((detection, None))
    return matches


def match_by_class(predictions: Predictions) -> dict[str, ClassMatches]:
    samples, classes = predictions.samples, predictions.classes
    rows_by_class: dict[str, list[tuple[float, bool, int]]] = {name: [] for name in classes}
    target_counts = {name: np.zeros(len(samples), int) for name in classes}
    for index, (sample, detections) in enumerate(zip(samples, predictions.detections, strict=True)):
        for detection, target in match_detections(sample, detections, require_same_class=True):
            rows_by_class[detection.label].append((detection.score, target is not None, index))
        for annotation in sample.annotations:
            target_counts[annotation.label][index] += not annotation.crowd
    columns = {name: np.reshape(rows, (-1, 3)).T for name, rows in rows_by_class.items()}
    return {
        name: ClassMatches(scores, is_matched > 0, image_indices.astype(int), target_counts[name])
        for name, (scores, is_matched, image_indices) in columns.items()
    }


def compute_confusion_matrix(
    predictions: Predictions, thresholds: Mapping[str, float]
) -> np.ndarray:
    """Return (classes + 1, classes + 1) counts of true class by predicted class.

    The last row and column are the background.
    """
    class_indices = {name: index for index, name in enumerate(predictions.classes)}
    matrix = np.zeros((len(class_indices) + 1, len(class_indices) + 1), int)
    for sample, detections in zip(predictions.samples, predictions.detections, strict=True):
        confident = [d for d in detections if d.score >= thresholds[d.label]]
        unmatched = {i for i, annotation in enumerate(sample.annotations) if not annotation.crowd}
        for detection, target in match_detections(sample, confident, require_same_class=False):
            row = -1 if target is None else class_indices[sample.annotations[target].label]
            matrix[row, class_indices[detection.label]] += 1
            unmatched -= {target}
        for index in unmatched:
            matrix[class_indices[sample.annotations[index].label], -1] += 1
    return matrix
