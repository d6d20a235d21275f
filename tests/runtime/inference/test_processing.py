"""Preprocessing and postprocessing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadscope.inference.postprocess import select_detections
from roadscope.inference.preprocess import compute_input_shape


@pytest.mark.slow
@given(st.integers(1, 9000), st.integers(1, 9000))
def test_input_shape_is_divisible_by_32_and_keeps_aspect_ratio(width, height):
    input_width, input_height = compute_input_shape((width, height), 448)
    assert input_width % 32 == 0
    assert input_height % 32 == 0
    assert min(input_width, input_height) > 0
    if 1 / 3 < width / height < 3:
        assert input_width * input_height == pytest.approx(448**2, rel=0.15)
        assert input_width / input_height == pytest.approx(width / height, rel=0.08)


def test_select_detections_applies_thresholds_nms_and_scaling():
    boxes = np.float32([[0, 0, 10, 10], [1, 0, 11, 10], [20, 20, 40, 40]])
    scores = np.float32([[0.9, 0.0], [0.8, 0.6], [0.5, 0.5]])
    detections = select_detections(boxes, scores, "ab", np.float32([0.3, 0.55]), (32, 32), (64, 96))
    assert [(detection.label, detection.box) for detection in detections] == [
        ("a", (0, 0, 20, 30)),
        ("b", (2, 0, 22, 30)),
        ("a", (40, 60, 64, 96)),
    ]
