"""The single path by which the pixels of a user's recordings reach an output.

Crops, drawn images, drawn videos, review frames and exported label frames all start from
`read_export_pixels`, before any cropping or drawing. A filter that must apply to every output,
such as privacy redaction, therefore belongs in that function and nowhere else.
"""

import io
from typing import NewType

import numpy as np
from PIL import Image

from roadscope.boxes import Size
from roadscope.media.image_source import ImageSource

# A separate type, so that mypy rejects pixels that reach an encoder by another path.
ExportPixels = NewType("ExportPixels", np.ndarray)


def read_export_pixels(image: ImageSource, size: Size | None = None) -> ExportPixels:
    """Return the (H, W, 3) pixels of the full `image` for output, at `size` or at its own size."""
    return ExportPixels(image.read_pixels(size))


def encode_jpeg(pixels: ExportPixels, quality: int) -> bytes:
    """Return `pixels` as a JPEG file without EXIF data. `quality` is from 1 to 100."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()
