"""Perspective overlay of close-up or overhead pavement onto the road of a forward view."""

from dataclasses import replace
from math import cos, sin

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import Size
from roadscope.media.resize import resize_image
from roadscope.training.data.transforms.annotated_image import (
    MASK_COVERAGE_THRESHOLD,
    AnnotatedImage,
)
from roadscope.training.data.transforms.blending import create_feather_mask, modulate_brightness

_MIN_ROAD_ROWS = 48
_MIN_ROW_ROAD_FRACTION = 0.03
_MIN_VISIBLE_FRACTION = 0.3
_MIN_BOX_SIZE_PX = 5
_ARC_PATTERN_PROBABILITY = 0.3
_CRACK_THICKENING_PROBABILITY = 0.6
_BLOCK_TABLE_SIZE = 64  # the random offsets and shades of paving blocks repeat with this period
_UNIT_SQUARE = np.array([(0, 0), (1, 0), (1, 1), (0, 1)], np.float32)
_GRID_POINTS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 15)] * 2), -1).reshape(-1, 2)
_UNIT_DISK_POINTS = _GRID_POINTS[np.hypot(*_GRID_POINTS.T) <= 1.02]


def overlay_pavement(
    image: AnnotatedImage, pavement: AnnotatedImage, is_overhead: bool, rng: Generator
) -> AnnotatedImage:
    """Warp the texture of `pavement` onto the road of `image`, and add its boxes.

    Only the ratio of each pixel to its local background is transferred. Thus `image` keeps its
    lighting, paint and damage, and no seam reveals a box. `is_overhead` is whether `pavement` was
    photographed from directly above. `image` is returned unchanged if it shows too little road.
    """
    road_mask = image.get_road_mask()
    corners = _choose_road_quadrilateral(road_mask, is_overhead, rng)
    if corners is None:
        return image
    # Downscale before warping, which would otherwise alias thin cracks.
    size = (int(np.ptp(corners[2:, 0]) * 0.9), int(np.ptp(corners[:, 1]) * 1.5))
    texture = _extract_texture(pavement, size, rng)
    homography = cv2.getPerspectiveTransform(_UNIT_SQUARE, corners)
    pixel_homography = homography @ np.diag([1 / size[0], 1 / size[1], 1])
    warped_texture = cv2.warpPerspective(texture, pixel_homography, road_mask.shape[::-1])
    pixels = modulate_brightness(image.pixels, warped_texture * road_mask * np.float32(1 / 255))

    boxes, class_ids = list(image.boxes), list(image.class_ids)
    normalized_boxes = pavement.boxes / np.tile(pavement.size, 2)
    for box, class_id in zip(normalized_boxes, pavement.class_ids, strict=True):
        ellipse_points = (box[:2] + box[2:]) / 2 + _UNIT_DISK_POINTS * (box[2:] - box[:2]) / 2
        warped_points = cv2.perspectiveTransform(ellipse_points[None], homography)[0]
        if (warped_box := _compute_on_road_box(warped_points, road_mask)) is not None:
            boxes.append(warped_box)
            class_ids.append(class_id)
    return replace(
        image,
        pixels=pixels,
        boxes=np.reshape(boxes, (-1, 4)),
        class_ids=np.array(class_ids, np.int64),
    )


def generate_block_paving(rng: Generator, size: int = 320) -> AnnotatedImage:
    """Return an overhead image (size, size, 3) of cobblestones, bricks or slabs, with no boxes.

    It is a hard negative: the joints resemble cracks, and crack datasets lack such examples.
    """
    block_length = size / rng.uniform(9, 40)
    row_height = block_length / rng.uniform(1, 2.2)
    y, x = np.mgrid[:size, :size].astype(np.float32)
    angle = rng.choice([0, 0, np.pi / 2, np.pi / 4]) + rng.normal(0, 0.06)
    x, y = x * cos(angle) - y * sin(angle), x * sin(angle) + y * cos(angle)
    if rng.random() < _ARC_PATTERN_PROBABILITY:
        y += 2 * block_length * np.abs(np.sin(x / (3 * block_length)))
    coarse_jitter = rng.normal(0, rng.uniform(0, 0.08), (40, 40, 2)).astype(np.float32)
    jitter = cv2.resize(coarse_jitter, (size, size))
    # u and v are each pixel's position within its block, in [0, 1). 128 keeps the sums positive.
    v, row = np.modf(y / row_height + jitter[..., 0] + 128)
    row = row.astype(int) % _BLOCK_TABLE_SIZE
    row_offsets = rng.random(_BLOCK_TABLE_SIZE, np.float32)
    u, column = np.modf(x / block_length + row_offsets[row] + jitter[..., 1] + 128)
    shade_table = rng.normal(0, rng.uniform(0.03, 0.16), (_BLOCK_TABLE_SIZE, _BLOCK_TABLE_SIZE))
    shades = shade_table[row, column.astype(int) % _BLOCK_TABLE_SIZE]
    joint_distances = np.minimum(
        np.minimum(v, 1 - v) * row_height, np.minimum(u, 1 - u) * block_length
    )
    joints = rng.uniform(0.25, 0.65) * np.exp(-((joint_distances / rng.uniform(0.6, 1.7)) ** 2))
    gray = (140 * (1 + shades) * (1 - joints)).clip(0, 255).astype(np.uint8)
    return AnnotatedImage(cv2.merge([gray] * 3), np.zeros((0, 4)), np.zeros(0, np.int64))


def _choose_road_quadrilateral(
    road_mask: np.ndarray, is_overhead: bool, rng: Generator
) -> np.ndarray | None:
    """Return the corners (4, 2) of a trapezoid that narrows toward the road's vanishing point.

    The order is far left, far right, near right, near left. The result is None if `road_mask`
    (H, W) has too few rows of road.
    """
    row_fractions = (road_mask[:, ::4] > MASK_COVERAGE_THRESHOLD).mean(1)
    road_rows = np.flatnonzero(row_fractions > _MIN_ROW_ROAD_FRACTION)
    if len(road_rows) < _MIN_ROAD_ROWS:
        return None
    width, road_height = road_mask.shape[1], road_rows[-1] - road_rows[0]
    horizon_y = road_rows[0] - 0.1 * road_height
    vanishing_x = np.flatnonzero(road_mask[road_rows[4]] > MASK_COVERAGE_THRESHOLD).mean()
    near_y = horizon_y + road_height * rng.uniform(0.85, 1.2)
    far_scale = rng.uniform(0.25, 0.45)
    near_x, near_half_width = width * rng.uniform(0.25, 0.75), width * rng.uniform(0.3, 0.65)
    far_x = vanishing_x + (near_x - vanishing_x) * far_scale
    far_y = horizon_y + (near_y - horizon_y) * far_scale
    # An image from a tilted camera already has part of the perspective, so it narrows less.
    far_half_width = near_half_width * far_scale ** (0.7 if is_overhead else 0.3)
    corners = [
        (far_x - far_half_width, far_y),
        (far_x + far_half_width, far_y),
        (near_x + near_half_width, near_y),
        (near_x - near_half_width, near_y),
    ]
    return np.array(corners, np.float32)


def _extract_texture(pavement: AnnotatedImage, size: Size, rng: Generator) -> np.ndarray:
    """Return each pixel's relative deviation from its local background, as (size[1], size[0])."""
    gray = cv2.cvtColor(pavement.pixels, cv2.COLOR_RGB2GRAY)
    if rng.random() < _CRACK_THICKENING_PROBABILITY:  # a low camera sees a crack's dark walls
        gray = cv2.erode(gray, np.ones((2, 1), np.uint8))
    gray = resize_image(gray, size)
    background = cv2.resize(cv2.medianBlur(resize_image(gray, (24, 24)), 5), size)
    texture = (gray + np.float32(8)) / (background + np.float32(8)) - 1
    texture *= create_feather_mask(size[::-1], 0.04)
    if pavement.masks is not None:
        texture *= resize_image(pavement.get_road_mask(), size) * np.float32(1 / 255)
    return (texture * np.float32(rng.uniform(0.9, 1.9))).clip(-0.75, 0.6)


def _compute_on_road_box(points: np.ndarray, road_mask: np.ndarray) -> np.ndarray | None:
    """Return the bounding box (4,) of the `points` (N, 2) that are on `road_mask` (H, W).

    The result is None if too few of them are, or if the box is too small.
    """
    min_point_count = _MIN_VISIBLE_FRACTION * len(points)
    points = points[((points >= 0) & (points < road_mask.shape[::-1])).all(1)]
    points = points[
        road_mask[points[:, 1].astype(int), points[:, 0].astype(int)] > MASK_COVERAGE_THRESHOLD
    ]
    if len(points) < min_point_count or np.ptp(points, axis=0).min() < _MIN_BOX_SIZE_PX:
        return None
    return np.hstack([points.min(0), points.max(0)])
