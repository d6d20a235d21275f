"""Dashcam artifacts: the vehicle's hood, windshield glare, sharpening and compression."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.training.data.transforms.annotated_image import AnnotatedImage

_MIN_BOX_HEIGHT_PX = 5


def add_vehicle_hood(image: AnnotatedImage, rng: Generator) -> AnnotatedImage:
    """Cover the bottom of `image` with a curved, reflective hood, and clip the labels to it."""
    width, height = image.size
    apex_y, corner_drop = height * rng.uniform(0.8, 0.95), height * rng.uniform(0, 0.08)
    edge_y = apex_y + corner_drop * np.linspace(-1, 1, width) ** 2
    top_row = int(apex_y)
    is_covered = np.arange(top_row, height)[:, None] >= edge_y
    paint_color = rng.uniform(0, 200) ** rng.uniform(0.7, 1) * np.exp(rng.normal(0, 0.25, 3))
    reflection = cv2.resize(cv2.resize(image.pixels[top_row::-1], (40, 10)), is_covered.shape[::-1])
    reflectance = rng.uniform(0.1, 0.5)
    hood = cv2.transform(reflection, np.column_stack([np.eye(3) * reflectance, paint_color]))
    pixels, masks = image.pixels.copy(), None if image.masks is None else image.masks.copy()
    pixels[top_row:][is_covered] = hood[is_covered]
    if masks is not None:
        masks[top_row:][is_covered] = 0
    mean_edge_y = apex_y + corner_drop / 3
    boxes = np.minimum(image.boxes, [width, height, width, mean_edge_y])
    keep_mask = boxes[:, 3] - boxes[:, 1] >= _MIN_BOX_HEIGHT_PX
    class_ids = image.class_ids[keep_mask]
    return replace(image, pixels=pixels, boxes=boxes[keep_mask], class_ids=class_ids, masks=masks)


def add_glare(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` (H, W, 3) with soft bright areas, as from a low sun or a reflection."""
    intensity = rng.random((int(rng.integers(2, 9)), int(rng.integers(2, 9)))) ** 5
    glare = cv2.resize((intensity * rng.uniform(30, 110)).astype(np.uint8), pixels.shape[1::-1])
    return cv2.add(pixels, cv2.merge([glare] * 3))


def add_compression_artifacts(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `pixels` (H, W, 3) sharpened or smoothed, as by a small camera, and JPEG-encoded."""
    sharpening = rng.uniform(-0.8, 1)
    pixels = cv2.addWeighted(pixels, 1 + sharpening, cv2.blur(pixels, (3, 3)), -sharpening, 0)
    options = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(45, 95))]
    return np.asarray(cv2.imdecode(cv2.imencode(".jpg", pixels, options)[1], cv2.IMREAD_COLOR))
