"""A network's input: its size, and its channels."""

import math
from pathlib import Path

from roadscope.boxes import Size
from roadscope.inference.metadata import ModelInfo
from roadscope.media.image_file import Photo
from roadscope.media.image_source import ImageSource
from roadscope.media.range_image import RangeScanImage

SIZE_DIVISOR = 32
_MAX_ASPECT_RATIO = 16  # A more elongated image does not get a longer input.


def compute_input_shape(image_size: Size, input_size: int) -> Size:
    """Return a (width, height) of about `input_size`² pixels, with `image_size`'s aspect ratio.

    Both are multiples of `SIZE_DIVISOR`, so the input needs no padding.
    """
    aspect_ratio = max(image_size) / min(image_size)
    elongation = math.sqrt(min(aspect_ratio, _MAX_ASPECT_RATIO))
    long_cell_count = max(1, int(input_size * elongation / SIZE_DIVISOR))
    long_edge = long_cell_count * SIZE_DIVISOR
    short_edge = max(1, round(long_cell_count / aspect_ratio)) * SIZE_DIVISOR
    return (long_edge, short_edge) if image_size[0] >= image_size[1] else (short_edge, long_edge)


def compute_resized_size(image_size: Size, info: ModelInfo) -> Size:
    """Return the (width, height) to which the model `info` resizes an image of `image_size`.

    This is the network's input shape, or a larger size for tiling if `info.max_shrink` requires it.
    """
    if info.task in ("classify", "encode"):
        return info.input_size, info.input_size
    min_size = int(math.sqrt(math.prod(image_size)) / (info.max_shrink or math.inf))
    return compute_input_shape(image_size, max(info.input_size, min_size))


def open_model_input(path: Path, info: ModelInfo) -> ImageSource:
    """Open the photo at `path`, with its range image if the model `info` reads one."""
    if info.inputs == "photo":
        return Photo(path)
    return RangeScanImage(path, use_intensity=info.inputs == "fused")
