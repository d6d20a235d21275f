"""Range images, and tiled inference on large images."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import roadscope
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.model import Model
from roadscope.inference.tiling import compute_tile_windows
from roadscope.media.range_image import compute_height_residual

MODEL_INFO = ModelInfo(classes=("crack",), input_size=256, inputs="fused", max_shrink=2)


def detect_depressions(pixels, _):
    blobs = cv2.connectedComponentsWithStats((pixels[..., 1] < 40).view(np.uint8))[2][1:, :4]
    boxes = np.hstack([blobs[:, :2], blobs[:, :2] + blobs[:, 2:]]).astype(np.float32)
    return [boxes, np.full((len(boxes), 1), 0.9, np.float32)]


def create_cambered_surface(shape, rng):
    y, x = (np.linspace(-1, 1, n, dtype=np.float32) for n in shape)
    return 150 + 25 * y[:, None] - 30 * x**2 + rng.standard_normal(shape, np.float32)


@pytest.mark.parametrize("bits", [8, 16])
def test_height_residual_removes_camber_keeps_pothole_and_ignores_missing_returns(bits):
    heights = create_cambered_surface((200, 300), np.random.default_rng(0))
    heights[80:120, 130:180] -= 30
    ranges = (heights * (1 if bits == 8 else 257)).astype(f"uint{bits}")
    ranges[20:40, 20:60] = 0
    levels, valid_fraction = compute_height_residual(ranges, (300, 200))
    assert levels[85:115, 135:175].max() < 30
    assert np.abs(cv2.blur(levels, (20, 20))[140:].astype(int) - 128).max() < 15
    assert (levels[20:40, 20:60] == 128).all()
    assert (valid_fraction[20:40, 20:60] == 0).all()


@given(st.integers(8, 130), st.integers(8, 130))
def test_tiles_cover_the_image_and_overlap(column_count, row_count):
    covered = np.zeros((32 * row_count, 32 * column_count), bool)
    windows = compute_tile_windows((32 * column_count, 32 * row_count), MODEL_INFO)
    for x1, y1, x2, y2 in windows:
        covered[y1:y2, x1:x2] = True
        assert (x2 - x1) % 32 == (y2 - y1) % 32 == 0
    assert covered.all()
    assert np.diff(sorted({w[0] for w in windows})).max(initial=0) <= 205


@pytest.mark.slow
def test_tiled_inference_merges_each_thin_crack_into_one_box(tmp_path):
    heights = create_cambered_surface((2048, 4096), np.random.default_rng(0))
    cracks = [(300, 700, 3800, 706), (300, 900, 2000, 906), (3000, 1000, 3006, 2000)]
    for x1, y1, x2, y2 in cracks:
        heights[y1:y2, x1:x2] -= 40
    Image.fromarray(np.full(heights.shape, 99, np.uint8)).save(tmp_path / "a.jpg")
    Image.fromarray((heights * 257).astype(np.uint16)).save(tmp_path / "a_range.tif")
    (tmp_path / "unpaired.jpg").write_bytes((tmp_path / "a.jpg").read_bytes())
    engine = SimpleNamespace(name="threshold", workers=1, info=MODEL_INFO, run=detect_depressions)
    model = Model(engine)
    (result,) = roadscope.predict(tmp_path / "a.jpg", model=model)
    assert sorted(d.box for d in result.detections) == [pytest.approx(box, abs=3) for box in cracks]
    summary = roadscope.detect(tmp_path, tmp_path / "out", model=model)
    assert summary.pictures == 1
    assert "no range image" in summary.skipped[0].reason
