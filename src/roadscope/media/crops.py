"""Encoding the region around a box as a JPEG."""

import numpy as np
from PIL import Image

from roadscope.boxes import Box
from roadscope.media.export import ExportPixels, encode_jpeg

_MAX_CROP_SIZE_PX = 560
_MARGIN_FRACTION = 0.025  # of the image's longer edge
_JPEG_QUALITY = 85


def encode_crop(pixels: ExportPixels, box: Box) -> bytes:
    """Return a JPEG thumbnail of `box`, with a margin, from the (H, W, 3) full image `pixels`."""
    margin = _MARGIN_FRACTION * max(pixels.shape)
    x1, y1, x2, y2 = np.add(box, [-margin, -margin, margin, margin]).round().clip(0).astype(int)
    crop = Image.fromarray(pixels[y1 : y2 + 1, x1 : x2 + 1])
    crop.thumbnail((_MAX_CROP_SIZE_PX, _MAX_CROP_SIZE_PX), Image.Resampling.BILINEAR)
    return encode_jpeg(ExportPixels(np.asarray(crop)), _JPEG_QUALITY)
