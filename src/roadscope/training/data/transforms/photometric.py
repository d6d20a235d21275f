"""Augmentation of lighting, color and focus. Each function maps uint8 RGB (H, W, 3) to the same."""

import cv2
import numpy as np
from numpy.random import Generator

from roadscope.training.data.transforms.dashcam import add_compression_artifacts, add_glare
from roadscope.training.recipe import Augmentation

_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_MID_GRAY = 128
_LUT_INPUT_LEVELS = np.linspace(0, 1, 256)


def apply_photometric_augmentation(
    pixels: np.ndarray, settings: Augmentation, rng: Generator
) -> np.ndarray:
    """Apply shadow, glare, brightening, color jitter, blur and compression, as `settings` sets."""
    if rng.random() < settings.shadow:
        pixels = _add_shadow(pixels, rng)
    if rng.random() < settings.glare:
        pixels = add_glare(pixels, rng)
    if settings.brightening:
        pixels = _brighten_dark_image(pixels, settings.brightening, rng)
    if settings.colour:
        pixels = _jitter_color(pixels, settings.colour, rng)
    if rng.random() < settings.blur:
        sigma_x, sigma_y = rng.uniform(0.3, 1.1), rng.uniform(0.3, 1.3)
        pixels = cv2.GaussianBlur(pixels, (5, 5), sigma_x, sigmaY=sigma_y)
    if rng.random() < settings.compression:
        pixels = add_compression_artifacts(pixels, rng)
    return pixels


def _brighten_dark_image(pixels: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Scale dark `pixels` toward mid-gray, by a random exponent of at most `strength`.

    Color jitter mostly darkens, which alone would make a dark image's labeled damage invisible.
    """
    gain_to_mid_gray = max(1, _MID_GRAY / (pixels[::8, ::8].mean() + 20))
    return cv2.convertScaleAbs(pixels, alpha=gain_to_mid_gray ** rng.uniform(0, strength))


def _jitter_color(pixels: np.ndarray, strength: float, rng: Generator) -> np.ndarray:
    """Randomize saturation, exposure, gamma, white balance and haze, scaled by `strength`."""
    saturation, exposure, gamma = np.exp(
        strength * rng.uniform([-0.5, -0.55, -0.25], [0.5, 0.22, 0.35])
    )
    white_balance = np.exp(strength * rng.uniform(-0.04, 0.04, 3))
    haze = strength * rng.uniform(-0.05, 0.12)
    saturation_matrix = saturation * np.eye(3) + (1 - saturation) * _LUMA_WEIGHTS
    color_matrix = white_balance[:, None] * saturation_matrix
    tone_curve = (_LUT_INPUT_LEVELS**gamma * exposure * (1 - haze) + haze).clip(0, 1)
    return cv2.LUT(cv2.transform(pixels, color_matrix), (tone_curve * 255).round().astype(np.uint8))


def _add_shadow(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Darken a random polygon or line.

    Shadows of poles, wires and trees are the most common cause of false crack detections.
    """
    height, width = pixels.shape[:2]
    half_size = np.array([width, height]) // 2
    gain = np.full(half_size[::-1], 255, np.uint8)
    shadow_gain = int(rng.integers(110, 210))
    vertex_count = int(rng.integers(3, 7))
    vertices = (rng.uniform(-0.3, 1.3, (vertex_count, 2)) * half_size).astype(np.int32)
    if rng.random() < 0.5:
        cv2.fillPoly(gain, [vertices], shadow_gain)
    else:
        thickness = int(rng.integers(2, 9))
        cv2.line(gain, vertices[0].tolist(), vertices[1].tolist(), shadow_gain, thickness)
    soft_gain = cv2.resize(cv2.GaussianBlur(gain, (0, 0), rng.uniform(0.7, 2.5)), (width, height))
    return cv2.multiply(pixels, cv2.cvtColor(soft_gain, cv2.COLOR_GRAY2RGB), scale=1 / 255)
