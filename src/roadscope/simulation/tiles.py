"""Small top-down pavement images with range data and labels, as from a laser scanner."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import Box
from roadscope.labels import LONGITUDINAL_CRACK, POTHOLE, TRANSVERSE_CRACK

TILE_SIZE_PX = 96
_CENTER_MARGIN_PX = 26
_MISSING_RETURN_PROBABILITY = 0.01


@dataclass(frozen=True)
class Tile:
    pixels: np.ndarray  # (H, W, 3) uint8
    range_image: np.ndarray  # (H, W) uint16, of a sloped surface; 0 is a missing return
    crack_mask: np.ndarray  # (H, W) bool
    boxes: list[tuple[str, Box]]  # with their labels


def render_tile(rng: Generator, gray_level: int, defect_count: int) -> Tile:
    shape = (TILE_SIZE_PX, TILE_SIZE_PX)
    damage_mask, crack_mask = np.zeros(shape, bool), np.zeros(shape, bool)
    boxes: list[tuple[str, Box]] = []
    for label in rng.choice([LONGITUDINAL_CRACK, TRANSVERSE_CRACK, POTHOLE], defect_count).tolist():
        defect_mask = np.zeros(shape, np.uint8)
        center = rng.integers(_CENTER_MARGIN_PX, TILE_SIZE_PX - _CENTER_MARGIN_PX, 2)
        if label == POTHOLE:
            semi_axes = rng.integers(7, 15, 2).tolist()
            cv2.ellipse(defect_mask, center.tolist(), semi_axes, 0, 0, 360, 1, cv2.FILLED)
        else:
            line = np.column_stack([rng.uniform(-5, 5, 6), np.linspace(-22, 22, 6)])
            line = line if label == LONGITUDINAL_CRACK else line[:, ::-1]
            cv2.polylines(defect_mask, [(line + center).astype(np.int32)], False, 1, 2)
            crack_mask |= defect_mask > 0
        x, y, width, height = cv2.boundingRect(defect_mask)
        boxes.append((label, (x, y, x + width, y + height)))
        damage_mask |= defect_mask > 0
    intensity = rng.normal(gray_level, 7, shape) * (1 - 0.6 * damage_mask)
    heights = rng.normal(20_000, 10, shape) + 8 * np.arange(TILE_SIZE_PX) - 200 * damage_mask
    range_image = (heights * (rng.random(shape) > _MISSING_RETURN_PROBABILITY)).astype(np.uint16)
    return Tile(cv2.merge([intensity.astype(np.uint8)] * 3), range_image, crack_mask, boxes)
