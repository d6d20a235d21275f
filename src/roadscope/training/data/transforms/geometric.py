"""Affine augmentation and mosaic."""

import math
from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import Size, box_areas
from roadscope.labels import LONGITUDINAL_CRACK, POTHOLE, TRANSVERSE_CRACK
from roadscope.training.data.transforms.annotated_image import (
    MASK_COVERAGE_THRESHOLD,
    AnnotatedImage,
)
from roadscope.training.recipe import Augmentation

_PADDING_COLOR = (114, 114, 114)
_MIN_BOX_SIZE_PX = 3
_MIN_VISIBLE_FRACTION = 0.15
_MAX_ZOOM = 4
_MIN_ZOOM_BOX_SIZE_PX = 36
_BACKGROUND_ZOOM_PROBABILITY = 0.1
_CENTER_ON_BOX_PROBABILITY = 0.6
_CENTER_ON_ROAD_PROBABILITY = 0.6
_ROAD_SAMPLING_STRIDE_PX = 16


def apply_random_affine(
    image: AnnotatedImage, size: Size, settings: Augmentation, rng: Generator
) -> AnnotatedImage:
    """Return a randomly scaled, stretched, rotated and flipped crop of `image`, of `size`.

    The crop is more often centered near a box, or on the road, than elsewhere.
    """
    scale = math.exp(rng.uniform(*np.log(sorted(settings.scale))))
    stretch = settings.stretch ** rng.uniform(-0.5, 0.5)
    angle = math.radians(rng.uniform(-1, 1) * settings.rotation_deg)
    flip_sign = -1 if rng.random() < settings.flip else 1
    scales = np.array([scale * stretch, scale / stretch])
    rotation = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    linear = rotation @ np.diag(scales * [flip_sign, 1])
    center = _choose_crop_center(image, np.array(size) / scales / 2, rng)
    return warp_affine(image, np.column_stack([linear, np.array(size) / 2 - linear @ center]), size)


def _choose_crop_center(
    image: AnnotatedImage, half_crop_size: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return the center (2,) of a crop that extends `half_crop_size` (2,) pixels in x and y."""
    image_size = np.array(image.size)
    center = rng.uniform(0, image_size)
    if len(image.boxes) and rng.random() < _CENTER_ON_BOX_PROBABILITY:
        box = rng.choice(image.boxes)
        center = (box[:2] + box[2:]) / 2 + rng.uniform(-0.7, 0.7, 2) * half_crop_size
    elif image.masks is not None and rng.random() < _CENTER_ON_ROAD_PROBABILITY:
        stride = _ROAD_SAMPLING_STRIDE_PX
        road_cells = np.argwhere(image.masks[::stride, ::stride, 0] > MASK_COVERAGE_THRESHOLD)
        if len(road_cells):
            center = road_cells[rng.choice(len(road_cells)), ::-1] * stride
    return center.clip(*np.sort([half_crop_size, image_size - half_crop_size], axis=0))


def choose_zoom_box(
    image: AnnotatedImage, classes: Sequence[str], rng: Generator
) -> np.ndarray | None:
    """Return the box (4,) of a pothole that is large enough to zoom to, or None.

    Without such a pothole, a random box is sometimes returned, so that the blur of zooming is not
    a cue for potholes.
    """
    pothole_boxes = image.boxes[np.take(classes, image.class_ids) == POTHOLE]
    if len(candidates := pothole_boxes[box_areas(pothole_boxes) >= _MIN_ZOOM_BOX_SIZE_PX**2]):
        return rng.choice(candidates)
    if rng.random() >= _BACKGROUND_ZOOM_PROBABILITY:
        return None
    center = rng.uniform((0.2, 0.5), 0.85) * image.size
    return np.hstack([center - _MIN_ZOOM_BOX_SIZE_PX, center + _MIN_ZOOM_BOX_SIZE_PX])


def zoom_to_box(
    image: AnnotatedImage, box: np.ndarray, output_size: int, rng: Generator
) -> AnnotatedImage:
    """Return a close-up (output_size, output_size, 3) of `box` (4,), with less foreshortening."""
    box_size, size = box[2:] - box[:2], (output_size, output_size)
    long_edge_scale = output_size * rng.uniform(0.3, 0.9) / box_size.max()
    scales = long_edge_scale * (box_size.max() / box_size) ** rng.uniform(0, 0.8)
    scales = scales.clip(1, _MAX_ZOOM)
    margins = (output_size - box_size * scales).clip(0) / 2
    linear = np.diag(scales)
    target_center = output_size / 2 + rng.uniform(-0.8, 0.8, 2) * margins
    translation = target_center - linear @ (box[:2] + box[2:]) / 2
    zoomed = warp_affine(image, np.column_stack([linear, translation]), size)
    # Upsampling leaves no fine texture, which a real close-up has, so add multiplicative noise.
    noise_size = int(output_size / rng.uniform(1, 3))
    noise = cv2.resize(rng.normal(1, rng.uniform(0.02, 0.14), (noise_size, noise_size)), size)
    return replace(zoomed, pixels=(zoomed.pixels * noise[..., None]).clip(0, 255).astype(np.uint8))


def warp_affine(image: AnnotatedImage, matrix: np.ndarray, size: Size) -> AnnotatedImage:
    """Warp `image` by `matrix` (2, 3) to `size`, and drop boxes that are tiny or mostly outside."""
    linear, translation = matrix[:, :2], matrix[:, 2]
    # OpenCV's integer coordinates are pixel centers, whereas those of boxes are pixel corners.
    opencv_matrix = np.column_stack([linear, translation + linear.sum(1) / 2 - 0.5])
    pixels = cv2.warpAffine(image.pixels, opencv_matrix, size, borderValue=_PADDING_COLOR)
    masks = image.masks
    if masks is not None:
        masks = np.atleast_3d(cv2.warpAffine(masks, opencv_matrix, size))
    centers = (image.boxes[:, :2] + image.boxes[:, 2:]) / 2 @ linear.T + translation
    # Bound each box's inscribed ellipse. Bounding its corners would inflate a thin crack's box.
    half_sizes = np.sqrt(((image.boxes[:, 2:] - image.boxes[:, :2]) / 2) ** 2 @ (linear**2).T)
    unclipped_boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    boxes = unclipped_boxes.clip(0, np.tile(size, 2))
    keep_mask = (boxes[:, 2:] - boxes[:, :2]).min(1) >= _MIN_BOX_SIZE_PX
    keep_mask &= box_areas(boxes) >= _MIN_VISIBLE_FRACTION * box_areas(unclipped_boxes)
    return AnnotatedImage(pixels, boxes[keep_mask], image.class_ids[keep_mask], masks)


def build_mosaic(
    images: Sequence[AnnotatedImage], size: int, settings: Augmentation, rng: Generator
) -> AnnotatedImage:
    """Return a mosaic (size, size, 3) of random crops of four or two `images` of one dataset.

    Four tiles meet at a random point. Two are stacked vertically, which suits forward views,
    where the road is a wide strip.
    """
    x, y = rng.integers(size // 4, 3 * size // 4, 2).tolist()
    # Each window is (x, y, width, height).
    windows = [(0, 0, x, y), (x, 0, size - x, y), (0, y, x, size - y), (x, y, size - x, size - y)]
    if len(images) == 2:
        y = (y + size // 2) // 2
        windows = [(0, 0, size, y), (0, y, size, size - y)]
    tiles = [
        apply_random_affine(image, window[2:], settings, rng)
        for image, window in zip(images, windows, strict=True)
    ]

    def stitch_tiles(arrays: list[np.ndarray]) -> np.ndarray:
        column_count = len(arrays) // 2
        return np.vstack([np.hstack(arrays[:column_count]), np.hstack(arrays[column_count:])])

    boxes = [
        tile.boxes + np.tile(window[:2], 2) for tile, window in zip(tiles, windows, strict=True)
    ]
    masks = [tile.masks for tile in tiles if tile.masks is not None]
    return AnnotatedImage(
        stitch_tiles([tile.pixels for tile in tiles]),
        np.vstack(boxes),
        np.concatenate([tile.class_ids for tile in tiles]),
        stitch_tiles(masks) if masks else None,
    )


def flip_overhead_image(
    image: AnnotatedImage, classes: Sequence[str], rng: Generator
) -> AnnotatedImage:
    """Randomly flip `image` vertically and transpose it, since an overhead road has any direction.

    Transposing swaps longitudinal and transverse cracks, so it requires both in `classes`.
    """
    width, height = image.size
    directional_classes = (LONGITUDINAL_CRACK, TRANSVERSE_CRACK)
    if rng.random() < 0.5:
        image = warp_affine(image, np.array([[1.0, 0, 0], [0, -1, height]]), (width, height))
    if rng.random() < 0.5 and set(directional_classes) <= set(classes):
        image = warp_affine(image, np.array([[0.0, 1, 0], [1, 0, 0]]), (height, width))
        directional_ids = [classes.index(name) for name in directional_classes]
        class_id_map = np.arange(len(classes))
        class_id_map[directional_ids] = directional_ids[::-1]
        image = replace(image, class_ids=class_id_map[image.class_ids])
    return image
