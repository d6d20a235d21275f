"""The single path for exported pixels, and its encoders."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from roadscope.media.crops import encode_crop
from roadscope.media.export import encode_jpeg, read_export_pixels
from roadscope.media.image_source import ArrayImage

from helpers.paths import REPOSITORY_ROOT

NOISE = np.random.default_rng(0).integers(0, 256, (600, 800, 3), np.uint8)
SOURCE_DIRECTORY = REPOSITORY_ROOT / "src" / "roadscope"


def encode_with_pillow(image, quality):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def test_export_pixels_equal_source_pixels_at_requested_size():
    image = ArrayImage(NOISE)
    assert np.array_equal(read_export_pixels(image), NOISE)
    assert np.array_equal(read_export_pixels(image, (80, 60)), image.read_pixels((80, 60)))


def test_encode_jpeg_matches_pillow():
    expected = encode_with_pillow(Image.fromarray(NOISE), quality=95)
    assert encode_jpeg(read_export_pixels(ArrayImage(NOISE)), quality=95) == expected


@pytest.mark.parametrize(
    ("box", "expected_region"),
    [((100, 200, 150, 260), (80, 180, 171, 281)), ((5, 5, 790, 595), (0, 0, 800, 600))],
)
def test_crop_has_clipped_margin_and_limited_size(box, expected_region):
    expected = Image.fromarray(NOISE).crop(expected_region)
    expected.thumbnail((560, 560), Image.Resampling.BILINEAR)
    actual = encode_crop(read_export_pixels(ArrayImage(NOISE)), box)
    assert actual == encode_with_pillow(expected, quality=85)


def test_only_media_package_constructs_export_pixels():
    packages = {
        path.relative_to(SOURCE_DIRECTORY).parts[0]
        for path in SOURCE_DIRECTORY.rglob("*.py")
        if re.search(r"\bExportPixels\(", path.read_text("utf-8"))
    }
    assert packages == {"media"}
