"""The image resizing that training, evaluation and deployment share."""

import cv2
import numpy as np

from roadscope.boxes import Size


def resize_image(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Return `pixels` at `size`. The result is the same array if it already has that size.

    The image is halved by averaging while possible, and then interpolated. This is fast, and thin
    cracks do not alias.
    """
    width, height = size
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        half_size = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half_size, interpolation=cv2.INTER_LINEAR)
    if pixels.shape[:2] == (height, width):
        return pixels
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)
