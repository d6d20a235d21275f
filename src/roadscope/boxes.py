"""Bounding boxes, as (x1, y1, x2, y2) in pixels of the upright image."""

from dataclasses import dataclass

import numpy as np

Box = tuple[float, float, float, float]
Size = tuple[int, int]  # width, height


@dataclass(frozen=True, slots=True)
class Detection:
    label: str
    score: float
    box: Box


def box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the (...) areas of (..., 4) `boxes`."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def box_intersections(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection areas of (N, 4) `boxes1` and (M, 4) `boxes2`."""
    top_left = np.maximum(boxes1[:, None, :2], boxes2[None, :, :2])
    bottom_right = np.minimum(boxes1[:, None, 2:], boxes2[None, :, 2:])
    return (bottom_right - top_left).clip(min=0).prod(-1)


def box_iou(boxes1: np.ndarray, boxes2: np.ndarray) -> np.ndarray:
    """Return the (N, M) intersection over union of (N, 4) `boxes1` and (M, 4) `boxes2`."""
    intersections = box_intersections(boxes1, boxes2)
    unions = box_areas(boxes1)[:, None] + box_areas(boxes2) - intersections
    return intersections / np.maximum(unions, 1e-9)
