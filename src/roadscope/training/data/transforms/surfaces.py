"""Simulation of road surfaces other than gray asphalt: concrete, laterite, dusty and damp road."""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.boxes import Size
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.blending import modulate_brightness
from roadscope.training.data.transforms.textures import (
    generate_fractal_noise,
    generate_gravel,
    generate_smooth_noise,
)

SOIL_LOG_COLOR = np.array([0.22, 0.0, -0.3])  # the log RGB ratio of soil to gray
_GAIN_DOWNSCALE_FACTOR = 4
_DAMP_STAIN_PROBABILITY = 0.4  # the other stains are dust


def recolor_road(image: AnnotatedImage, rng: Generator) -> AnnotatedImage:
    """Tint and stain the road of `image`. Damage stays visible, so the labels are unchanged."""
    width, height = image.size
    size = (max(1, width // _GAIN_DOWNSCALE_FACTOR), max(1, height // _GAIN_DOWNSCALE_FACTOR))
    log_tint = (
        rng.uniform(-0.2, 0.4) + rng.uniform(-0.2, 1) * SOIL_LOG_COLOR + rng.normal(0, 0.03, 3)
    )
    stain_log_color = rng.uniform(0.1, 0.35) + rng.uniform(0, 0.6) * SOIL_LOG_COLOR
    if rng.random() < _DAMP_STAIN_PROBABILITY:
        stain_log_color = np.full(3, -rng.uniform(0.1, 0.4))
    road_mask = cv2.blur(cv2.resize(image.get_road_mask(), size), (3, 3)) / 255
    stain_mask = _generate_stain_mask(size, rng)
    gain = np.exp((log_tint + stain_mask[..., None] * stain_log_color) * road_mask[..., None])
    gain = cv2.resize(gain.astype(np.float32), (width, height))
    return replace(image, pixels=cv2.multiply(image.pixels, gain, dtype=cv2.CV_8U))


def add_coarse_texture(image: AnnotatedImage, rng: Generator) -> AnnotatedImage:
    """Add close-up aggregate texture to the road, so that gravel alone is no cue for potholes."""
    shape = image.pixels.shape[:2]
    gravel = generate_gravel(shape, rng.uniform(1.5, 5), rng)
    texture = gravel * (1 + 0.3 * generate_smooth_noise(shape, (6, 6), rng))
    relative_change = np.expm1(texture * rng.uniform(0.04, 0.2)) * image.get_road_mask() / 255
    return replace(image, pixels=modulate_brightness(image.pixels, relative_change))


def _generate_stain_mask(size: Size, rng: Generator) -> np.ndarray:
    """Return a mask (size[1], size[0]) in [0, 1] of irregular stains with soft or sharp edges."""
    noise = generate_fractal_noise(size[::-1], int(rng.integers(3, 9)), 0.55, rng)
    return ((noise - rng.uniform(0, 0.8)) * rng.uniform(0.7, 4)).clip(0, 1)
