"""Placement and labeling of synthetic potholes on the road of an image."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import box_areas, box_intersections
from roadscope.labels import MASK_CLASSES, POTHOLE
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.blending import create_feather_mask
from roadscope.training.data.transforms.pothole_rendering import (
    CANVAS_SCALE,
    render_distractor,
    render_pothole,
    render_shallow_pothole,
)
from roadscope.training.data.transforms.surfaces import add_coarse_texture

# The range of a round pothole's height-to-width ratio in the image, by camera view.
_ASPECT_RATIO_RANGES = {"forward": (0.18, 0.6), "close": (0.3, 1.0), "overhead": (0.6, 1.5)}
_WIDTH_FRACTION_RANGE = (0.04, 1.2)  # of the image width
_RENDERERS = (render_pothole, render_shallow_pothole, render_distractor)
_RENDERER_PROBABILITIES = (0.4, 0.2, 0.4)
_MAX_OBJECT_COUNT = 3
_COARSE_TEXTURE_PROBABILITY = 0.35
_MIN_FOLIAGE_GREEN_EXCESS = 8  # gray levels by which green exceeds both red and blue
_SIZE_STEP_COUNT = 3
_SIZE_STEP_FACTOR = 0.7
_ATTEMPTS_PER_SIZE = 8
_MIN_SIZE_PX = 7
_MIN_ROAD_FRACTION = 0.9
_MAX_OCCLUDED_FRACTION = 0.35  # of an existing box's area


def insert_synthetic_potholes(
    image: AnnotatedImage, view: str, classes: Sequence[str], rng: Generator
) -> AnnotatedImage:
    """Render up to three potholes or distractors on the road, without occluding existing boxes.

    `view` is "forward", "close" or "overhead". Each pothole is added to the boxes and the masks.
    """
    road_mask, occupied_boxes, pothole_boxes = _compute_visible_road_mask(image), image.boxes, []
    if view != "forward" and rng.random() < _COARSE_TEXTURE_PROBABILITY:
        image = add_coarse_texture(image, rng)
    pixels, masks = image.pixels.copy(), None if image.masks is None else image.masks.copy()
    for _ in range(rng.integers(1, _MAX_OBJECT_COUNT + 1)):
        if (box := _find_free_box(road_mask, occupied_boxes, view, rng)) is None:
            continue
        occupied_boxes = np.vstack([occupied_boxes, box])
        window, pothole_mask = _render_into_box(pixels, box, rng)
        if pothole_mask is not None and pothole_mask.any():
            x, y, width, height = cv2.boundingRect(pothole_mask.astype(np.uint8))
            x, y = x + window[1].start, y + window[0].start
            pothole_boxes.append([x, y, x + width, y + height])
            if masks is not None:
                masks[window][pothole_mask, MASK_CLASSES.index(POTHOLE)] = 255
    boxes = np.vstack([image.boxes, *pothole_boxes])
    class_ids = np.append(image.class_ids, np.full(len(pothole_boxes), classes.index(POTHOLE)))
    return replace(image, pixels=pixels, boxes=boxes, class_ids=class_ids, masks=masks)


def _compute_visible_road_mask(image: AnnotatedImage) -> np.ndarray:
    """Return the road mask (H, W) without foliage, which an overhead image's mask includes."""
    red, green, blue = cv2.split(cv2.blur(image.pixels, (5, 5)))
    green_excess = cv2.subtract(green, cv2.max(red, blue))
    return image.get_road_mask() * (green_excess < _MIN_FOLIAGE_GREEN_EXCESS)


def _render_into_box(
    pixels: np.ndarray, box: np.ndarray, rng: Generator
) -> tuple[tuple[slice, slice], np.ndarray | None]:
    """Render a random object at `box` (4,), modifying `pixels` (H, W, 3).

    Return the row and column slices of the modified window, and the pothole's bool mask (h, w)
    within that window. The mask is None for a distractor.
    """
    margin = (box[2:] - box[:2]) * (CANVAS_SCALE - 1) / 2
    x1, y1, x2, y2 = (box + np.hstack([-margin, margin])).astype(int)
    window = np.s_[max(0, y1) : y2, max(0, x1) : x2]
    # The canvas may extend beyond the image. That part is padded, and cropped after rendering.
    (height, width), top, left = pixels[window].shape[:2], max(0, -y1), max(0, -x1)
    padding = (top, y2 - y1 - top - height, left, x2 - x1 - left - width)
    visible_region = np.s_[top : top + height, left : left + width]
    render_object = _RENDERERS[rng.choice(len(_RENDERERS), p=_RENDERER_PROBABILITIES)]
    canvas = cv2.copyMakeBorder(pixels[window], *padding, cv2.BORDER_REPLICATE)
    rendered, pothole_mask = render_object(canvas, rng)
    alpha = create_feather_mask((y2 - y1, x2 - x1), 0.1)[visible_region]
    pixels[window] = cv2.blendLinear(rendered[visible_region], pixels[window], alpha, 1 - alpha)
    return window, None if pothole_mask is None else pothole_mask[visible_region]


def _find_free_box(
    road_mask: np.ndarray, occupied_boxes: np.ndarray, view: str, rng: Generator
) -> np.ndarray | None:
    """Return an integer box (4,) on `road_mask` (H, W) that avoids `occupied_boxes` (N, 4).

    Large boxes seldom fit, so each size gets several attempts before it is reduced. The result is
    None if all attempts fail.
    """
    image_size = np.array(road_mask.shape[::-1])
    width = image_size[0] * np.exp(rng.uniform(*np.log(_WIDTH_FRACTION_RANGE)))
    height = max(_MIN_SIZE_PX, width * rng.uniform(*_ASPECT_RATIO_RANGES[view]))
    initial_size = np.array([width, height])
    for attempt in range(_SIZE_STEP_COUNT * _ATTEMPTS_PER_SIZE):
        scale = _SIZE_STEP_FACTOR ** (attempt // _ATTEMPTS_PER_SIZE)
        size = np.minimum(initial_size * scale, image_size).clip(_MIN_SIZE_PX)
        origin = rng.random(2) * (image_size - size)
        x1, y1, x2, y2 = box = np.hstack([origin, origin + size]).astype(int)
        intersections = box_intersections(box[None], occupied_boxes)[0]
        if (intersections > _MAX_OCCLUDED_FRACTION * box_areas(occupied_boxes)).any():
            continue
        if cv2.mean(road_mask[y1:y2, x1:x2])[0] >= 255 * _MIN_ROAD_FRACTION:
            return box
    return None
