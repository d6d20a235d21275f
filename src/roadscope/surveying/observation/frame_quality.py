"""Rejecting frames that are too dark, blocked or blurred to survey."""

from enum import StrEnum

import cv2
import numpy as np

_OVERLAY_FRACTION = 0.12  # of the height, at the top and the bottom: dashcams draw sharp text there
_MIN_ROAD_BRIGHTNESS = 30  # the 90th percentile of the road's gray levels
_MIN_EDGE_STRENGTH = 2.5
_MIN_SHARPNESS_RATIO = 1.35  # of the edge strength before and after smoothing


class RejectionReason(StrEnum):
    DARK = "dark"
    BLOCKED = "blocked"
    BLURRED = "blurred"


def get_rejection_reason(
    pixels: np.ndarray, road_row_fractions: tuple[float, float]
) -> RejectionReason | None:
    """Return why the (H, W, 3) RGB image `pixels` is unusable, or None if it is usable.

    `road_row_fractions` holds the top and the bottom of the road, as fractions of the height.
    """
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    top, bottom = (round(fraction * len(gray)) for fraction in road_row_fractions)
    road = gray[top:bottom:4, ::4] if bottom - top > 8 else gray[::4, ::4]
    if np.quantile(road, 0.9) < _MIN_ROAD_BRIGHTNESS:
        return RejectionReason.DARK
    margin = round(_OVERLAY_FRACTION * len(gray))
    gray = gray[margin : len(gray) - margin]
    edge_strength = _compute_edge_strength(gray)
    if edge_strength < _MIN_EDGE_STRENGTH:
        return RejectionReason.BLOCKED
    # Smoothing weakens the strongest edges of a sharp image, but hardly those of a blurred one.
    smoothed_strength = _compute_edge_strength(cv2.blur(gray, (5, 5)))
    is_blurred = edge_strength < _MIN_SHARPNESS_RATIO * smoothed_strength
    return RejectionReason.BLURRED if is_blurred else None


def _compute_edge_strength(gray: np.ndarray) -> float:
    """Return the mean over rows and columns of the largest difference of neighboring pixels."""
    row_maxima = (
        cv2.absdiff(gray[::4, 1:], gray[::4, :-1]).max(1, initial=0) if gray.shape[1] > 1 else [0]
    )
    column_maxima = cv2.absdiff(gray[1:], gray[:-1]).max(0, initial=0) if len(gray) > 1 else [0]
    return float(np.mean(row_maxima) + np.mean(column_maxima)) / 2
