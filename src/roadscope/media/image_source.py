"""The common interface of photos, video frames and arrays."""

from typing import Protocol

import numpy as np

from roadscope.boxes import Size
from roadscope.errors import RoadscopeError
from roadscope.media.resize import resize_image


class ImageSource(Protocol):
    """An image that is decoded lazily, and only at the requested size."""

    size: Size

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        """Return the upright (H, W, 3) uint8 pixels at `size`, which defaults to `self.size`."""
        ...


class ArrayImage:
    """An `ImageSource` for a grayscale, RGB or RGBA uint8 array."""

    def __init__(self, array: np.ndarray) -> None:
        if array.dtype != np.uint8 or array.shape[2:] not in ((), (3,), (4,)) or array.ndim < 2:
            raise RoadscopeError(
                "An image must be a uint8 array of shape (height, width, 3) in RGB order, "
                f"got {array.dtype} of shape {array.shape}."
            )
        if array.size == 0:
            raise RoadscopeError(f"The image array is empty: its shape is {array.shape}.")
        rgb = np.dstack([array] * 3) if array.ndim == 2 else array[..., :3]
        self._array = np.ascontiguousarray(rgb)
        self.size: Size = (array.shape[1], array.shape[0])

    def read_pixels(self, size: Size | None = None) -> np.ndarray:
        return resize_image(self._array, size or self.size)
