"""Resolving one object that the model detects as both a manhole and a pothole.

Within a frame, `suppress_confused_detections` keeps the box with the higher score. Across frames,
boxes with the same `get_tracking_label` are tracked together, and their scores vote on the label.
"""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from roadscope.boxes import Detection, box_areas, box_intersections, box_iou
from roadscope.labels import MANHOLE, POTHOLE

_MIN_OVERLAP = 0.5


def get_tracking_label(label: str) -> str:
    """Return a key that is equal for labels between which one tracked object may alternate."""
    return POTHOLE if label == MANHOLE else label


def suppress_confused_detections(detections: Sequence[Detection]) -> list[Detection]:
    """Return one frame's `detections` without the lower-scoring box of each manhole-pothole pair.

    A pothole is suppressed by a manhole that covers half of its box. A manhole is suppressed only
    by a pothole of about its own extent, since a cover may lie inside a larger pothole.
    """
    manholes = [detection for detection in detections if detection.label == MANHOLE]
    potholes = [detection for detection in detections if detection.label == POTHOLE]
    if not manholes or not potholes:
        return list(detections)
    pothole_boxes = np.array([detection.box for detection in potholes])
    manhole_boxes = np.array([detection.box for detection in manholes])
    # Each of these arrays has the shape (potholes, manholes).
    manhole_wins = np.less.outer([d.score for d in potholes], [d.score for d in manholes])
    covered_areas = box_intersections(pothole_boxes, manhole_boxes)
    is_covered = covered_areas >= _MIN_OVERLAP * box_areas(pothole_boxes)[:, None]
    is_same_extent = box_iou(pothole_boxes, manhole_boxes) >= _MIN_OVERLAP

    pothole_mask = (manhole_wins & is_covered).any(axis=1)
    manhole_mask = (~manhole_wins & is_same_extent)[~pothole_mask].any(axis=0)
    suppressed = [*compress(potholes, pothole_mask), *compress(manholes, manhole_mask)]
    return [detection for detection in detections if detection not in suppressed]
