"""Conversion of a network's outputs to detections and masks."""

from collections.abc import Sequence

import cv2
import numpy as np

from roadscope.boxes import Detection, Size
from roadscope.labels import MASK_CLASSES

NMS_IOU_THRESHOLD = 0.5
MASK_THRESHOLD = 0.5
MAX_CANDIDATES = 1000
MAX_DETECTIONS = 100
_MIN_BOX_SIZE_PX = 1


def select_detections(
    boxes: np.ndarray,
    scores: np.ndarray,
    classes: Sequence[str],
    thresholds: np.ndarray,
    resized_size: Size,
    image_size: Size,
) -> list[Detection]:
    """Apply score thresholds and per-class NMS, and return the detections by descending score.

    `boxes` is (N, 4), as x1, y1, x2, y2 in pixels of `resized_size`. `scores` is (N, classes), and
    `thresholds` is a scalar or (classes,). The returned boxes are in pixels of `image_size`.
    """
    box_indices, class_ids = np.divmod(np.flatnonzero(scores >= thresholds), len(classes))
    if len(box_indices) == 0:
        return []
    top_indices = np.argsort(-scores[box_indices, class_ids], kind="stable")[:MAX_CANDIDATES]
    box_indices, class_ids = box_indices[top_indices], class_ids[top_indices]
    corners = (boxes[box_indices] / np.tile(resized_size, 2)).clip(0, 1) * np.tile(image_size, 2)
    box_sizes = corners[:, 2:] - corners[:, :2]
    # Degenerate boxes get a score of 0, which NMS discards.
    candidate_scores = scores[box_indices, class_ids] * (box_sizes.min(1) >= _MIN_BOX_SIZE_PX)
    keep_indices = cv2.dnn.NMSBoxesBatched(
        np.hstack([corners[:, :2], box_sizes]).tolist(),
        candidate_scores.tolist(),
        class_ids.tolist(),
        score_threshold=0,
        nms_threshold=NMS_IOU_THRESHOLD,
    )
    return [
        Detection(classes[class_ids[i]], float(candidate_scores[i]), tuple(corners[i].tolist()))
        for i in keep_indices[:MAX_DETECTIONS]
    ]


def decode_mask(probabilities: np.ndarray, classes: Sequence[str], image_size: Size) -> np.ndarray:
    """Convert `probabilities` of shape (classes, h, w) to an (H, W) uint8 mask of `image_size`.

    A pixel is 0 for background, or 1 + its class's index in `MASK_CLASSES`. Where several of
    `classes` are present, the last one takes precedence.
    """
    mask = np.zeros(image_size[::-1], np.uint8)
    for class_name, channel in zip(classes, probabilities, strict=True):
        if channel.max() >= MASK_THRESHOLD:
            is_present = cv2.resize(channel, image_size) >= MASK_THRESHOLD
            mask[is_present] = 1 + MASK_CLASSES.index(class_name)
    return mask
