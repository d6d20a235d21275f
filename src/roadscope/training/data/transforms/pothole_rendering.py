"""Procedural rendering of potholes, and of flat distractors that resemble them.

RDD's potholes are few, small, shallow and dry, whereas deep and flooded ones matter most.

A renderer takes `road`, a uint8 RGB canvas (H, W, 3), and draws at its center. A `log_gain` (H, W)
is the logarithm of the factor by which the canvas is multiplied. A `signed_distance` (H, W) is
about 1 at the center of an outline, 0 on it and negative outside.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.training.data.transforms.surfaces import SOIL_LOG_COLOR
from roadscope.training.data.transforms.textures import (
    Shape,
    blur_field,
    generate_fractal_noise,
    generate_gravel,
    generate_smooth_noise,
    translate_field,
)

CANVAS_SCALE = 1.5  # the size of the canvas, relative to the object's
_EDGE_CRACK_PROBABILITY = 0.45
_WATER_PROBABILITY = 0.4
_STUDDED_COVER_PROBABILITY = 0.6


class RenderedObject(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8
    pothole_mask: np.ndarray | None = None  # (H, W) bool; None for a distractor


def render_pothole(road: np.ndarray, rng: Generator) -> RenderedObject:
    """Render a deep pothole, dry or flooded, as seen from the bottom edge of the canvas."""
    shape = height, width = road.shape[:2]
    signed_distance = _generate_outline(shape, rng)
    hole = _to_soft_mask(signed_distance, rng.choice([0.5, 0.5, 0.05]) * width / 4)
    depth_px = min(height / 4, width * rng.uniform(0.005, 0.08))
    floor = hole * blur_field(translate_field(hole, (0, depth_px)), depth_px * rng.uniform(0, 0.5))
    sunlit = translate_field(hole, depth_px * rng.uniform([-2, -0.5], [2, 2]))
    shadow = hole * (1 - blur_field(sunlit, depth_px * rng.uniform(0, 0.7)))
    stone_size_px = max(1.3, width * rng.uniform(0.006, 0.03))
    gravel = generate_gravel(shape, stone_size_px, rng)
    noise = generate_fractal_noise(shape, 4, 0.6, rng)

    damaged_area = (1 + signed_distance / rng.uniform(0.05, 0.4) + 0.3 * noise).clip(0, 1)
    log_gain = gravel * (rng.uniform(0.05, 0.3) * hole + rng.uniform(0, 0.2) * damaged_area)
    log_gain *= (1 + 0.4 * noise).clip(0.1, 2)
    log_gain += floor * noise * rng.uniform(0.03, 0.2)
    far_wall = hole - floor
    log_gain -= rng.uniform(0.1, 1) * far_wall + rng.uniform(0, 0.9) * shadow
    near_rim = (translate_field(hole, (0, 1 + stone_size_px / 2)) - hole).clip(0)
    log_gain += near_rim * rng.uniform(-0.2, 0.35) * (1 + noise)
    if rng.random() < _EDGE_CRACK_PROBABILITY:
        log_gain -= _generate_edge_cracks(signed_distance, rng)
    if is_flooded := rng.random() < _WATER_PROBABILITY:
        log_gain -= rng.uniform(0, 0.6) * damaged_area
    pixels = road * np.exp(log_gain[..., None] + hole[..., None] * _sample_soil_log_color(rng))
    if is_flooded:
        water_distance = signed_distance - rng.uniform(0, 0.45) - 0.03 * gravel - 0.06 * noise
        water_mask = _to_soft_mask(water_distance, width / 6)
        pixels += (water_mask * floor)[..., None] * (_generate_water(road, rng) - pixels)
    return RenderedObject(_blur_and_quantize(pixels, rng), signed_distance > -rng.uniform(0, 0.12))


def render_shallow_pothole(road: np.ndarray, rng: Generator) -> RenderedObject:
    """Render a pothole that has lost only the surface layer. Its edge is a change of texture."""
    shape = height, width = road.shape[:2]
    signed_distance = _generate_outline(shape, rng)
    texture = _upscale_road_texture(road, rng)
    texture = texture + rng.random() * generate_gravel(shape, 1.3 + width / 70, rng)
    texture /= texture.std() + 1e-6
    hole = _to_soft_mask(signed_distance + 0.06 * texture, rng.uniform(3, 9))
    slope = blur_field(hole, height / 16)
    slope -= translate_field(slope, rng.uniform([-0.05, 0], 0.05) * (width, height))
    contrast = rng.uniform(0.08, 0.25)
    log_gain = hole * (contrast * texture + 0.08 * generate_fractal_noise(shape, 5, 0.7, rng))
    log_gain -= slope * rng.uniform(0.3, 1.4)
    log_tint = hole[..., None] * 0.7 * _sample_soil_log_color(rng)
    pixels = road * np.exp(log_gain[..., None] + log_tint)
    return RenderedObject(_blur_and_quantize(pixels, rng), signed_distance > 0)


def render_distractor(road: np.ndarray, rng: Generator) -> RenderedObject:
    """Render a flat dark or round object, so that rendering artifacts are no cue for potholes."""
    generators = (_generate_stain, _generate_leaf_shadow, _generate_manhole, _generate_repair)
    log_gain = generators[rng.integers(len(generators))](road.shape[:2], rng)
    return RenderedObject(_blur_and_quantize(road * np.exp(log_gain)[..., None], rng))


def _generate_outline(shape: Shape, rng: Generator) -> np.ndarray:
    """Return the signed distance (H, W) of an irregular ellipse that stays inside the canvas."""
    x, y = _create_coordinate_grid(shape)
    radius = np.hypot(x, y + rng.uniform(-0.35, 0.35) * x)
    amplitude = rng.uniform(0.06, 0.2)
    perturbation = amplitude * generate_fractal_noise(shape, 4, rng.uniform(0.35, 0.6), rng)
    border_distance = 2 * (CANVAS_SCALE - 0.25 - np.maximum(abs(x), abs(y)))
    return np.minimum(1 - radius + perturbation, border_distance)


def _create_coordinate_grid(shape: Shape) -> list[np.ndarray]:
    """Return the canvas's x and y, each (H, W), in units in which the object spans [-1, 1]."""
    axes = (np.linspace(-CANVAS_SCALE, CANVAS_SCALE, n, dtype=np.float32) for n in shape[::-1])
    return list(np.meshgrid(*axes))


def _to_soft_mask(signed_distance: np.ndarray, sharpness: float) -> np.ndarray:
    """Return a mask (H, W) in [0, 1], whose slope at the outline is `sharpness`, or at least 3."""
    return (0.5 + signed_distance * np.float32(max(3, sharpness))).clip(0, 1)


def _sample_soil_log_color(rng: Generator) -> np.ndarray:
    """Return the log RGB ratio (3,) of a pothole's floor to the road."""
    log_brightness = rng.uniform(-0.7, 0.35)
    log_tint = rng.uniform(-0.2, 1) * rng.random() * SOIL_LOG_COLOR
    return (log_brightness + log_tint).astype(np.float32)


def _upscale_road_texture(road: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the standardized texture (H, W) of `road`, upscaled to resemble the base layer."""
    height, width = (np.array(road.shape[:2]) / rng.uniform(1.3, 3)).astype(int)
    gray = road[-height:, -width:, 1].astype(np.float32)
    texture = cv2.resize(gray - blur_field(gray, 3), road.shape[1::-1])
    return (texture / (texture.std() + 1e-6)).clip(-3, 3)


def _generate_edge_cracks(signed_distance: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the darkness (H, W), in log gain, of a network of cracks around an outline."""
    cell_count = int(rng.integers(6, 14))
    noise_magnitude = np.abs(generate_fractal_noise(signed_distance.shape, cell_count, 0.4, rng))
    cracks = (1 - noise_magnitude / rng.uniform(0.06, 0.16)).clip(0)
    falloff = (1 + signed_distance / 0.45).clip(0, 1)
    return rng.uniform(0.3, 0.9) * cracks * falloff * (signed_distance < 0.1)


def _generate_water(road: np.ndarray, rng: Generator) -> np.ndarray:
    """Return float RGB (H, W, 3) of muddy or sky-colored water, with random dark reflections."""
    brightness = (road.mean() + 20) * np.exp(rng.uniform(-0.7, 0.6))
    color = brightness * np.exp(rng.uniform(-1.3, 1) * rng.random() * SOIL_LOG_COLOR)
    noise = generate_fractal_noise(road.shape[:2], 3, 0.4, rng)
    reflections = np.tanh(noise * rng.uniform(0.5, 4)) * 0.4 * rng.random() ** 2
    return np.exp(reflections)[..., None] * color.clip(0, 245).astype(np.float32)


def _generate_stain(shape: Shape, rng: Generator) -> np.ndarray:
    """Return the log gain (H, W) of a stain with a soft edge."""
    outline = _generate_outline(shape, rng) + 0.1 * generate_fractal_noise(shape, 8, 0.7, rng)
    mask = _to_soft_mask(outline, 0)
    return blur_field(mask, min(shape) * rng.uniform(0, 0.08)) * rng.uniform(-0.6, 0.25)


def _generate_leaf_shadow(shape: Shape, rng: Generator) -> np.ndarray:
    """Return the log gain (H, W) of a shadow of foliage."""
    outline = _generate_outline(shape, rng)
    leaves = np.minimum(outline, 0.3 * generate_fractal_noise(shape, 7, 0.5, rng) + 0.1)
    return blur_field(_to_soft_mask(leaves, 12), 1 + min(shape) * 0.01) * -rng.uniform(0.3, 1)


def _generate_manhole(shape: Shape, rng: Generator) -> np.ndarray:
    """Return the log gain (H, W) of a circular manhole cover, with a frame and a regular tread."""
    x, y = _create_coordinate_grid(shape)
    radius, angle, frequency = np.hypot(x, y), rng.uniform(0, np.pi), rng.uniform(10, 35)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    if rng.random() < _STUDDED_COVER_PROBABILITY:
        tread = np.sin(frequency * u) * np.sin(frequency * v)
    else:
        tread = np.sin(frequency * radius)
    cover_radius = rng.uniform(0.7, 0.92)
    gap = np.exp(-(((radius - cover_radius) / max(0.025, 2 / shape[0])) ** 2))
    log_gain = _to_soft_mask(1 - radius, shape[1] / 4) * rng.uniform(-0.3, 0.3)
    log_gain += _to_soft_mask(cover_radius - radius, shape[1] / 4) * (
        rng.uniform(-0.6, 0.2) + blur_field(tread, 0.6) * rng.uniform(0.05, 0.35)
    )
    return log_gain - gap * rng.uniform(0.2, 0.8)


def _generate_repair(shape: Shape, rng: Generator) -> np.ndarray:
    """Return the log gain (H, W) of a rectangular repair of newer asphalt."""
    x, y = _create_coordinate_grid(shape)
    chebyshev_radius = np.maximum(abs(x + rng.uniform(-0.35, 0.35) * y), abs(y))
    outline = 1 - chebyshev_radius + 0.015 * generate_smooth_noise(shape, (12, 12), rng)
    log_gain = rng.uniform(-0.55, 0.25) + rng.uniform(0, 0.1) * generate_gravel(shape, 1.5, rng)
    return _to_soft_mask(outline, shape[1] / 6) * log_gain


def _blur_and_quantize(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Convert float `pixels` (H, W, 3) to uint8, adding the lens blur that rendered edges lack."""
    blurred = cv2.GaussianBlur(pixels.astype(np.float32), (3, 3), rng.uniform(0.2, 0.6))
    return cv2.convertScaleAbs(blurred.clip(0))
