"""Unsupervised scores of how likely each patch is to show pavement distress (Eqs. 1 to 3).

The private helpers take and return single-channel maps (B, 1, H, W).
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, max_pool2d, pad

PATCH_SIZE = 16
GRADIENT_WEIGHT, VARIANCE_WEIGHT = 0.6, 0.4
VARIANCE_WINDOW_SIZES = (11, 7, 3)  # in pixels, from smooth pavement to dense texture
_EDGE_DENSITY_THRESHOLDS = (0.25, 0.5)  # at which the next smaller window is used
_GRADIENT_ANGLES_RAD = [math.radians(22.5 * step) for step in range(8)]
_CLOSING_WINDOW_SIZE = 7  # in pixels; wider dark lines are not ridges
_BRIGHTNESS_OFFSET = 0.05  # limits relative contrast in dark regions
# The scales of the Gaussian penalties on a patch's color and on its background's contrast.
_CHROMA_SCALE, _BACKGROUND_CONTRAST_SCALE = 0.25, 0.15


def _to_grayscale(images: Tensor) -> Tensor:
    """Convert RGB `images` (B, 3, H, W) in [0, 255] to luma (B, 1, H, W) in [0, 1]."""
    red, green, blue = images.float().split(1, dim=1)
    return (0.299 * red + 0.587 * green + 0.114 * blue) / 255


def _pad_for_window(maps: Tensor, window_size: int) -> Tensor:
    """Replicate the borders of `maps`, so that a filter of `window_size` restores H and W."""
    return pad(maps, [window_size // 2] * 4, "replicate")


def _compute_local_mean(maps: Tensor, window_size: int) -> Tensor:
    vertical_mean = avg_pool2d(_pad_for_window(maps, window_size), (window_size, 1), 1)
    return avg_pool2d(vertical_mean, (1, window_size), 1)


def _compute_local_max(maps: Tensor, window_size: int) -> Tensor:
    return max_pool2d(_pad_for_window(maps, window_size), window_size, 1)


def _normalize_min_max(maps: Tensor) -> Tensor:
    minimum = maps.amin((2, 3), keepdim=True)
    return (maps - minimum) / (maps.amax((2, 3), keepdim=True) - minimum + 1e-8)


def compute_gradient_response(gray: Tensor) -> Tensor:
    """Return the sum of absolute Sobel responses in eight directions (Eq. 1).

    `gray` and the result are (B, 1, H, W).
    """
    sobel_x = gray.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    kernels = torch.stack(
        [math.cos(angle) * sobel_x + math.sin(angle) * sobel_x.T for angle in _GRADIENT_ANGLES_RAD]
    )
    return conv2d(_pad_for_window(gray, 3), kernels[:, None]).abs().sum(1, keepdim=True)


def compute_adaptive_variance(gray: Tensor, gradients: Tensor) -> Tensor:
    """Return the local variance of `gray` (Eq. 2). Both inputs and the result are (B, 1, H, W).

    A pixel's window is smaller where more of its neighbors have above-average `gradients`.
    """
    is_edge = (gradients > gradients.mean((2, 3), keepdim=True)).float()
    edge_density = _compute_local_mean(is_edge, VARIANCE_WINDOW_SIZES[0])
    wide, medium, narrow = (
        _compute_local_mean(gray**2, size) - _compute_local_mean(gray, size) ** 2
        for size in VARIANCE_WINDOW_SIZES
    )
    low, high = _EDGE_DENSITY_THRESHOLDS
    return torch.where(edge_density < low, wide, torch.where(edge_density < high, medium, narrow))


def compute_texture_saliency(images: Tensor) -> Tensor:
    """Return the paper's saliency (B, 1, H / 16, W / 16), with a mean of 1 in each image (Eq. 3).

    `images` is RGB (B, 3, H, W) in [0, 255].
    """
    with torch.autocast(images.device.type, enabled=False):
        gray = _to_grayscale(images)
        gradients = compute_gradient_response(gray)
        variance = _normalize_min_max(compute_adaptive_variance(gray, gradients))
        logits = GRADIENT_WEIGHT * _normalize_min_max(gradients) + VARIANCE_WEIGHT * variance
        scores = logits.exp()
        return avg_pool2d(scores / scores.mean((2, 3), keepdim=True), PATCH_SIZE)


def compute_ridge_saliency(images: Tensor) -> Tensor:
    """Return a saliency (B, 1, H / 16, W / 16) that responds to thin dark lines on gray ground.

    `images` is RGB (B, 3, H, W) in [0, 255]. This measure is not in the paper. It is a black
    top-hat filter, so paint and curbs, which are steps or bright lines, give no response. Colored
    patches, such as roadside vegetation, and patches with an uneven background are penalized.
    """
    gray = _compute_local_mean(_to_grayscale(images), 3)
    dilated = _compute_local_max(gray, _CLOSING_WINDOW_SIZE)
    background = -_compute_local_max(-dilated, _CLOSING_WINDOW_SIZE)  # morphological closing
    relative_depth = (background - gray) / (background + _BRIGHTNESS_OFFSET)
    ridge_strength = avg_pool2d(relative_depth**2, PATCH_SIZE).sqrt()
    colors = avg_pool2d(images.float(), PATCH_SIZE)
    chroma = 1 - colors.amin(1, keepdim=True) / (colors.amax(1, keepdim=True) + 1)
    mean = avg_pool2d(background, PATCH_SIZE)
    std = (avg_pool2d(background**2, PATCH_SIZE) - mean**2).clamp(min=0).sqrt()
    background_contrast = std / (mean + _BRIGHTNESS_OFFSET)
    return ridge_strength * torch.exp(
        -((chroma / _CHROMA_SCALE) ** 2) - (background_contrast / _BACKGROUND_CONTRAST_SCALE) ** 2
    )
