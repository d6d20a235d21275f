"""Blending of a patch into a road region, and crack inpainting.

There are two blending methods, because a network could learn the artifacts of a single one
(Dwibedi et al., 2017). `road` and `patch` are uint8 RGB arrays of the same shape (H, W, 3).
"""

import cv2
import numpy as np
from numpy.random import Generator

_GAIN_GRID_SIZE = 7
_BRIGHTNESS_OFFSET = 6  # added to both terms of a ratio, which is otherwise noisy in dark pixels


def blend_patch(road: np.ndarray, patch: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `patch`, color-matched to `road` and feathered into it, as float32 (H, W, 3)."""
    background, foreground = (pixels + np.float32(_BRIGHTNESS_OFFSET) for pixels in (road, patch))
    gain = cv2.resize(_estimate_border_gain(background, foreground), road.shape[1::-1])
    alpha = _generate_feather_mask(road.shape[:2], rng)
    blended = cv2.blendLinear(foreground * gain, background, alpha, 1 - alpha)
    return (blended - _BRIGHTNESS_OFFSET + 0.5).clip(0, 255)


def transfer_cracks(road: np.ndarray, patch: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `road` with only the thin dark lines of `patch` added, as uint8 (H, W, 3).

    The road keeps its lighting, paint and texture. A change of texture at the edge of the box would
    be a cue that real damage does not have.
    """
    road_detail, road_std = _extract_detail(road, 5)
    patch_detail, patch_std = _extract_detail(patch, int(rng.choice([11, 21])))
    patch_detail = patch_detail.clip(max=2.5 * patch_std)  # removes bright paint
    smoothed = cv2.GaussianBlur(patch_detail, (0, 0), 1)
    darkness = (-smoothed / _estimate_robust_std(smoothed) - 1.5).clip(0, 3)
    darkness = cv2.GaussianBlur(darkness, (0, 0), 2)
    crack_weight = (rng.uniform(0, 0.6) + 5 * darkness).clip(max=1)
    alpha = crack_weight * _generate_feather_mask(patch_detail.shape, rng)
    strength = np.clip(road_std / patch_std, 0.5, 2.5) ** 0.6 * rng.uniform(1, 1.7)
    # The squared weights of the two textures sum to 1, which preserves the variance.
    removed_detail = (1 - np.sqrt(1 - alpha**2)) * road_detail.clip(-2.5 * road_std, 2.5 * road_std)
    added_detail = (alpha * patch_detail * strength).clip(min=-0.85)
    return modulate_brightness(road, added_detail - removed_detail)


def inpaint_dark_lines(road: np.ndarray) -> np.ndarray:
    """Return `road` with its thin dark lines filled with its own texture, as uint8 (H, W, 3)."""
    detail, std = _extract_detail(road, 21)
    smoothed = cv2.GaussianBlur(detail, (0, 0), 1)
    is_crack = smoothed < -1.3 * _estimate_robust_std(smoothed)
    crack_mask = cv2.GaussianBlur(is_crack.astype(np.float32), (0, 0), 1.2)
    # The fill texture is the region rotated by 180°, without its cracks.
    fill_detail = detail[::-1, ::-1] * (1 - (4 * crack_mask[::-1, ::-1]).clip(max=1))
    relative_change = (1 + fill_detail.clip(-2 * std, 2 * std)) / (1 + detail) - 1
    return modulate_brightness(road, relative_change * (3 * crack_mask).clip(max=1))


def modulate_brightness(pixels: np.ndarray, relative_change: np.ndarray) -> np.ndarray:
    """Return `pixels` (H, W, 3) multiplied by 1 + `relative_change` (H, W), as uint8."""
    gain = cv2.merge([(1 + relative_change).astype(np.float32)] * 3)
    return cv2.multiply(pixels, gain, dtype=cv2.CV_8U)


def create_feather_mask(shape: tuple[int, ...], border_fraction: float) -> np.ndarray:
    """Return float32 weights of `shape` (H, W) that rise linearly from each edge to 1.

    The ramp spans `border_fraction` of each dimension, limited to between 1.5 and 24 pixels.
    """

    def create_ramp(length: int) -> np.ndarray:
        edge_distances = np.minimum(np.arange(length), np.arange(length)[::-1]) + 0.7
        ramp_length = np.clip(border_fraction * length, 1.5, 24)
        return (edge_distances / ramp_length).clip(max=1).astype(np.float32)

    return np.outer(create_ramp(shape[0]), create_ramp(shape[1]))


def _generate_feather_mask(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Return a feather mask of `shape` (H, W) whose falloff varies randomly along the border."""
    regular_mask = create_feather_mask(shape, rng.uniform(0.08, 0.25))
    exponents = np.exp(rng.normal(0, 0.7, (5, 5))).astype(np.float32)
    return regular_mask ** cv2.resize(exponents, shape[::-1])


def _extract_detail(pixels: np.ndarray, window_size: int) -> tuple[np.ndarray, float]:
    """Return each pixel's relative deviation (H, W) from its local median, and their robust std."""
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    offset = np.float32(_BRIGHTNESS_OFFSET)
    detail = (gray + offset) / (cv2.medianBlur(gray, window_size) + offset) - 1
    return detail, _estimate_robust_std(detail)


def _estimate_robust_std(values: np.ndarray) -> float:
    """Estimate the std of zero-mean `values` (H, W) by a quantile, which cracks hardly affect."""
    magnitudes = np.abs(values[::2, ::2]).ravel()
    quantile_index = 2 * len(magnitudes) // 3
    return float(np.partition(magnitudes, quantile_index)[quantile_index]) + 0.003


def _estimate_border_gain(road: np.ndarray, patch: np.ndarray) -> np.ndarray:
    """Return a smooth gain (7, 7, 3) that matches the border colors of `patch` to `road`.

    Both inputs are positive float32 (H, W, 3).
    """
    grid_size = (_GAIN_GRID_SIZE, _GAIN_GRID_SIZE)
    road_cells, patch_cells = (
        cv2.resize(pixels, grid_size, interpolation=cv2.INTER_AREA) for pixels in (road, patch)
    )
    border_mask = np.ones(grid_size, np.float32)
    border_mask[1:-1, 1:-1] = 0
    log_ratio = np.log(road_cells / patch_cells)
    median_log_ratio = np.median(log_ratio[border_mask > 0], axis=0)
    # Clip the residuals, so that paint along one edge does not tint the entire patch.
    residuals = (log_ratio - median_log_ratio).clip(-0.3, 0.3) * border_mask[..., None]
    border_weights = cv2.GaussianBlur(border_mask, (0, 0), 1.2)[..., None]
    interpolated_residuals = cv2.GaussianBlur(residuals, (0, 0), 1.2) / border_weights
    return np.exp(median_log_ratio + interpolated_residuals).clip(0.25, 4)
