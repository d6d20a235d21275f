"""Copy-paste augmentation: patches of damage are pasted onto the road of other forward views."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import box_areas, box_intersections
from roadscope.datasets.patches import Patch, build_frame_patches
from roadscope.labels import CRACK_LABELS
from roadscope.media.resize import resize_image
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.blending import (
    blend_patch,
    inpaint_dark_lines,
    transfer_cracks,
)

_ATTEMPTS_PER_PATCH = 6
_MIN_PATCH_SIZE_PX = 6
_MIN_ROAD_FRACTION = 0.8
_MAX_OVERLAP_FRACTION = 0.1  # of the smaller box's area
_CRACK_LABEL_SET = set(CRACK_LABELS)
_CRACK_TRANSFER_PROBABILITY = 0.8
_MIRROR_PROBABILITY = 0.5
_ROTATION_PROBABILITY = 0.3


def paste_patches(
    image: AnnotatedImage,
    patches: Sequence[Patch],
    classes: Sequence[str],
    patch_count: int,
    rng: Generator,
) -> AnnotatedImage:
    """Paste up to `patch_count` random `patches` on unlabeled road, near their source positions.

    Patches of undamaged road, and of labels outside `classes` (manholes, worn paint), are pasted in
    the same way but get no box, so that a seam is not a cue for damage.
    """
    pixels, occupied_boxes, road_mask = image.pixels.copy(), image.boxes, image.get_road_mask()
    boxes, class_ids = list(image.boxes), list(image.class_ids)
    for _ in range(patch_count):
        patch = _flip_patch(patches[int(rng.integers(len(patches)))], rng)
        target_box = _find_free_box(patch.frame_box, road_mask, occupied_boxes, rng)
        if target_box is None:
            continue
        x1, y1, x2, y2 = target_box
        background = pixels[y1:y2, x1:x2]
        foreground = resize_image(patch.pixels, (background.shape[1], background.shape[0]))
        if _has_only_cracks(patch) and rng.random() < _CRACK_TRANSFER_PROBABILITY:
            background[:] = transfer_cracks(background, foreground, rng)
        else:
            background[:] = blend_patch(background, foreground, rng)
        occupied_boxes = np.vstack([occupied_boxes, target_box])
        origin, size = target_box[:2], target_box[2:] - target_box[:2]
        for normalized_box, label in zip(patch.boxes, patch.labels, strict=True):
            if label in classes:
                boxes.append(np.tile(origin, 2) + normalized_box * np.tile(size, 2))
                class_ids.append(classes.index(label))
    return replace(
        image,
        pixels=pixels,
        boxes=np.reshape(boxes, (-1, 4)),
        class_ids=np.array(class_ids, np.int64),
    )


def inpaint_cracks(image: AnnotatedImage, classes: Sequence[str]) -> AnnotatedImage:
    """Return `image` without its cracks and boxes, or unchanged if it has another class.

    This keeps a network from memorizing the box positions of each street.
    """
    if any(classes[class_id] not in _CRACK_LABEL_SET for class_id in image.class_ids):
        return image
    pixels = image.pixels.copy()
    for region in _slice_boxes(pixels, image.boxes):
        region[:] = inpaint_dark_lines(region)
    return replace(image, pixels=pixels, boxes=image.boxes[:0], class_ids=image.class_ids[:0])


def extract_background_patches(
    images: Sequence[AnnotatedImage], reference_patches: Sequence[Patch], rng: Generator
) -> list[Patch]:
    """Return undamaged road from `images`, near the position of every third reference patch."""
    patches = []
    for reference in reference_patches[::3]:
        image = images[int(rng.integers(len(images)))]
        box = _find_free_box(reference.frame_box, image.get_road_mask(), image.boxes, rng)
        if box is not None:
            x1, y1, x2, y2 = box
            pixels = image.pixels[y1:y2, x1:x2]
            patches.append(Patch(pixels, reference.frame_box, np.zeros((0, 4)), []))
    return patches


def extract_object_patches(images: Sequence[AnnotatedImage], classes: Sequence[str]) -> list[Patch]:
    """Return patches of the boxes of `images`, so that their damage also appears on other roads."""
    patches = []
    for image in images:
        frame_boxes = image.boxes / np.tile(image.size, 2)
        labels = [classes[class_id] for class_id in image.class_ids]
        patches += build_frame_patches(_slice_boxes(image.pixels, image.boxes), frame_boxes, labels)
    return patches


def _slice_boxes(pixels: np.ndarray, boxes: np.ndarray) -> list[np.ndarray]:
    """Return a writable view (h, w, 3) of `pixels` (H, W, 3) for each of `boxes` (N, 4)."""
    return [pixels[y1 : y2 + 1, x1 : x2 + 1] for x1, y1, x2, y2 in boxes.astype(int)]


def _has_only_cracks(patch: Patch) -> bool:
    """Return whether every label of `patch` is a crack, which holds for undamaged road too."""
    return set(patch.labels) <= _CRACK_LABEL_SET


def _flip_patch(patch: Patch, rng: Generator) -> Patch:
    """Randomly mirror `patch` to the other side of the road, and rotate a crack patch by 180°."""
    pixels, frame_box, boxes = patch.pixels, patch.frame_box, patch.boxes
    if rng.random() < _MIRROR_PROBABILITY:
        pixels = cv2.flip(pixels, 1)
        frame_box, boxes = _flip_boxes(frame_box, axis=0), _flip_boxes(boxes, axis=0)
    if rng.random() < _ROTATION_PROBABILITY and _has_only_cracks(patch):
        # Cracks have no up direction, and 180° preserves their slant toward the vanishing point.
        pixels, boxes = cv2.flip(pixels, -1), _flip_boxes(_flip_boxes(boxes, axis=0), axis=1)
    return Patch(pixels, frame_box, boxes, patch.labels)


def _flip_boxes(normalized_boxes: np.ndarray, axis: int) -> np.ndarray:
    """Return xyxy `normalized_boxes` (..., 4) in [0, 1], flipped in x (`axis` 0) or y (1)."""
    flipped = normalized_boxes.copy()
    flipped[..., [axis, axis + 2]] = 1 - normalized_boxes[..., [axis + 2, axis]]
    return flipped


def _find_free_box(
    frame_box: np.ndarray, road_mask: np.ndarray, occupied_boxes: np.ndarray, rng: Generator
) -> np.ndarray | None:
    """Return an integer box (4,) on `road_mask` (H, W) that avoids `occupied_boxes` (N, 4).

    The box is near `frame_box` (4,), which is normalized to [0, 1]. Each attempt searches a wider
    area with a smaller box. The result is None if all attempts fail.
    """
    image_size = np.array(road_mask.shape[::-1])
    search_scales = np.linspace(1, 3, _ATTEMPTS_PER_PATCH)[:, None]
    log_scales = rng.uniform(-0.25, 0.2, search_scales.shape)
    size_jitter = np.exp(log_scales + rng.uniform(-0.25, 0.25, (_ATTEMPTS_PER_PATCH, 2)))
    base_size = (frame_box[2:] - frame_box[:2]) * np.sqrt(road_mask.size)
    sizes = np.minimum(base_size * size_jitter / search_scales**0.25, image_size)
    offsets = search_scales * rng.uniform(-1, 1, sizes.shape) * [0.1, 0.05]
    centers = ((frame_box[:2] + frame_box[2:]) / 2 + offsets) * image_size
    origins = (centers - sizes / 2).clip(0, image_size - sizes)
    candidates = np.hstack([origins, origins + sizes]).astype(int)
    smaller_areas = np.minimum.outer(box_areas(candidates), box_areas(occupied_boxes))
    intersections = box_intersections(candidates, occupied_boxes)
    is_free = (intersections <= _MAX_OVERLAP_FRACTION * smaller_areas).all(1)
    for box in candidates[is_free & (sizes.min(1) >= _MIN_PATCH_SIZE_PX)]:
        x1, y1, x2, y2 = box
        if cv2.mean(road_mask[y1:y2, x1:x2])[0] >= 255 * _MIN_ROAD_FRACTION:
            return box
    return None
