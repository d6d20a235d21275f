"""Tiled inference for large images: the tile grid, and merging the tiles' detections."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from roadscope.boxes import Detection, Size, box_areas, box_intersections, box_iou
from roadscope.inference.metadata import ModelInfo
from roadscope.utils.association import UnionFind, match_greedily

_MIN_OVERLAP_FRACTION = 0.2  # of the tile size
_MERGE_IOU_THRESHOLD = 0.3
_MAX_UNTILED_AREA_RATIO = 1.5  # relative to input_size²

Window = tuple[int, int, int, int]  # x1, y1, x2, y2


def compute_tile_windows(resized_size: Size, info: ModelInfo) -> list[Window]:
    """Return equally sized, overlapping windows that cover an image of `resized_size`.

    An image that the model `info` does not tile has one window.
    """
    tile_size = info.input_size
    if not info.max_shrink or math.prod(resized_size) <= _MAX_UNTILED_AREA_RATIO * tile_size**2:
        return [(0, 0, *resized_size)]
    x_ranges, y_ranges = (_compute_tile_ranges(length, tile_size) for length in resized_size)
    return [(x1, y1, x2, y2) for y1, y2 in y_ranges for x1, x2 in x_ranges]


def _compute_tile_ranges(length: int, tile_size: int) -> list[tuple[int, int]]:
    """Return the start and end of each tile along an axis of `length` pixels."""
    max_stride = tile_size * (1 - _MIN_OVERLAP_FRACTION)
    tile_count = 1 + max(0, math.ceil((length - tile_size) / max_stride))
    starts = np.linspace(0, max(0, length - tile_size), tile_count).round().astype(int).tolist()
    return [(start, min(start + tile_size, length)) for start in starts]


def merge_tile_detections(
    tile_detections: Sequence[list[Detection]], tile_boxes: np.ndarray
) -> list[Detection]:
    """Return the detections of all tiles in image coordinates, merged, by descending score.

    `tile_detections` has each tile's detections in the coordinates of that tile. `tile_boxes` is
    (tiles, 4), in image coordinates. Two boxes of one class are merged if their IoU within the
    overlap of their tiles is high, which both removes duplicates and joins the parts of a crack.
    """
    detections = [detection for group in tile_detections for detection in group]
    if not detections:
        return []
    tile_indices = np.repeat(np.arange(len(tile_detections)), list(map(len, tile_detections)))
    tile_offsets = np.tile(tile_boxes[tile_indices, :2], 2)
    boxes = np.array([detection.box for detection in detections]) + tile_offsets
    labels = np.array([detection.label for detection in detections])
    scores = [detection.score for detection in detections]
    groups = UnionFind(len(detections))
    has_overlap = box_intersections(tile_boxes, tile_boxes) > 0
    for tile_a, tile_b in combinations(np.unique(tile_indices), 2):
        if not has_overlap[tile_a, tile_b]:
            continue
        overlap_min = tile_boxes[[tile_a, tile_b], :2].max(0)
        overlap_max = tile_boxes[[tile_a, tile_b], 2:].min(0)
        clipped_boxes = boxes.clip(np.tile(overlap_min, 2), np.tile(overlap_max, 2))
        is_in_overlap = box_areas(clipped_boxes) > 0
        indices_a = np.flatnonzero((tile_indices == tile_a) & is_in_overlap)
        indices_b = np.flatnonzero((tile_indices == tile_b) & is_in_overlap)
        is_same_label = labels[indices_a, None] == labels[indices_b]
        iou = box_iou(clipped_boxes[indices_a], clipped_boxes[indices_b]) * is_same_label
        # Match the highest-scoring pairs first, and each box once, so that a low-scoring box cannot
        # join two separate defects.
        pairs = [(indices_a[i], indices_b[j]) for i, j in np.argwhere(iou >= _MERGE_IOU_THRESHOLD)]
        pairs.sort(key=lambda pair: -scores[pair[0]] * scores[pair[1]])
        for index_a, index_b in match_greedily(pairs).items():
            groups.union(index_a, index_b)
    merged_detections = [
        Detection(
            detections[group[0]].label,
            max(scores[index] for index in group),
            (*boxes[group, :2].min(0).tolist(), *boxes[group, 2:].max(0).tolist()),
        )
        for group in groups
    ]
    return sorted(merged_detections, key=lambda detection: -detection.score)
