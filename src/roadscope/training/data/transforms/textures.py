"""Procedural textures. Each generator returns a field of `shape` (H, W) with a mean near zero."""

import cv2
import numpy as np
from numpy.random import Generator

type Shape = tuple[int, ...]
type Vector2 = tuple[float, float] | np.ndarray

_OCTAVE_COUNT = 5


def generate_smooth_noise(shape: Shape, grid_shape: Vector2, rng: Generator) -> np.ndarray:
    """Return Gaussian noise on a grid of `grid_shape` (rows, columns), upsampled bicubically."""
    grid = rng.standard_normal([max(2, int(count)) for count in grid_shape], np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def generate_fractal_noise(
    shape: Shape, cell_count: int, persistence: float, rng: Generator
) -> np.ndarray:
    """Return the sum of five octaves of smooth noise.

    The first has `cell_count` cells along each axis. Each further octave has twice as many, and
    `persistence` times the amplitude.
    """
    octaves = [
        persistence**octave * generate_smooth_noise(shape, (cell_count << octave,) * 2, rng)
        for octave in range(_OCTAVE_COUNT)
    ]
    return np.sum(octaves, 0)


def generate_gravel(shape: Shape, stone_size_px: float, rng: Generator) -> np.ndarray:
    """Return the standardized brightness of stones of two sizes, lit from above, with dark gaps."""
    grid_shape = np.divide(shape, stone_size_px) * (1.3, 1)
    large_stones = generate_smooth_noise(shape, grid_shape / 2.5, rng) - rng.uniform(0, 1.2)
    heights = large_stones.clip(0) + 0.6 * np.abs(generate_smooth_noise(shape, grid_shape, rng))
    shading = heights - translate_field(heights, (0, stone_size_px / 2 + 0.5))
    brightness = shading + rng.uniform(0.2, 0.9) * heights
    return (brightness - brightness.mean()) / (brightness.std() + 1e-6)


def translate_field(field: np.ndarray, offset_px: Vector2) -> np.ndarray:
    """Return `field` (H, W) translated by `offset_px` (right, down), and padded with zeros."""
    matrix = np.array([[1, 0, offset_px[0]], [0, 1, offset_px[1]]])
    return cv2.warpAffine(field, matrix, field.shape[::-1])


def blur_field(field: np.ndarray, radius_px: float) -> np.ndarray:
    """Return `field` (H, W) smoothed by a box filter of `radius_px`."""
    return cv2.blur(field, (2 * round(radius_px) + 1,) * 2)
