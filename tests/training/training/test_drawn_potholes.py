"""Rendering and placement of synthetic potholes."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from roadscope.labels import DAMAGE_LABELS, MASK_CLASSES, POTHOLE
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.pothole_placement import insert_synthetic_potholes
from roadscope.training.data.transforms.pothole_rendering import (
    render_distractor,
    render_pothole,
    render_shallow_pothole,
)

CRACK_BOX = [10.0, 70, 40, 120]
POTHOLE_CHANNEL = MASK_CLASSES.index(POTHOLE)


def generate_asphalt(height=128, width=128):
    gray = default_rng(0).normal(120, 3, (height, width))
    return cv2.merge([gray.astype(np.uint8)] * 3)


def create_road_image(first_road_row=64):
    """Return an image (128, 128, 3) with a crack box, and a road mask from `first_road_row`."""
    masks = np.zeros((128, 128, 3), np.uint8)
    masks[first_road_row:, :, 0] = 255
    return AnnotatedImage(generate_asphalt(), np.array([CRACK_BOX]), np.array([0]), masks)


def count_insertions(image):
    """Return how many of 30 seeds insert at least one pothole into `image`."""
    results = (
        insert_synthetic_potholes(image, "overhead", DAMAGE_LABELS, default_rng(seed))
        for seed in range(30)
    )
    return sum(len(result.boxes) > len(image.boxes) for result in results)


@pytest.mark.parametrize("render_object", [render_pothole, render_shallow_pothole])
@pytest.mark.parametrize("seed", range(10))
def test_pothole_mask_covers_changed_pixels(render_object, seed):
    road = generate_asphalt(90, 150)
    pixels, mask = render_object(road, default_rng(seed))
    difference = cv2.absdiff(pixels, road).mean(2)
    assert 0.15 < mask.mean() < 0.6  # an ellipse of two thirds of the canvas size covers 0.35
    assert difference[mask].mean() > max(8, 2 * difference[~mask].mean())


def test_distractor_is_visible_and_has_no_mask():
    road = generate_asphalt()
    distractors = [render_distractor(road, default_rng(seed)) for seed in range(12)]
    assert all(distractor.pothole_mask is None for distractor in distractors)
    max_differences = [cv2.absdiff(distractor.pixels, road).max() for distractor in distractors]
    assert np.median(max_differences) > 20


@given(st.integers(0, 10**6), st.sampled_from(["forward", "close", "overhead"]))
def test_potholes_are_on_road_and_boxes_bound_their_masks(seed, view):
    image = create_road_image()
    result = insert_synthetic_potholes(image, view, DAMAGE_LABELS, default_rng(seed))
    assert result.boxes[0].tolist() == CRACK_BOX
    assert [DAMAGE_LABELS[i] for i in result.class_ids[1:]] == [POTHOLE] * (len(result.boxes) - 1)
    is_in_box = np.zeros((128, 128), bool)
    for x1, y1, x2, y2 in result.boxes[1:].astype(int):
        mask = result.masks[y1:y2, x1:x2, POTHOLE_CHANNEL]
        assert all(edge.any() for edge in (mask[0], mask[-1], mask[:, 0], mask[:, -1]))
        assert (y1 + y2) / 2 > 64
        is_in_box[y1:y2, x1:x2] = True
    assert not result.masks[..., POTHOLE_CHANNEL][~is_in_box].any()
    assert (result.pixels[:32] == image.pixels[:32]).all()
    # The input must be unchanged, because it is cached and reused.
    assert (image.pixels == generate_asphalt()).all()
    assert not image.masks[..., POTHOLE_CHANNEL].any()


def test_most_road_images_get_a_pothole():
    assert count_insertions(create_road_image()) > 15


def test_image_without_road_gets_no_pothole():
    assert count_insertions(create_road_image(first_road_row=128)) == 0


def test_foliage_gets_no_pothole():
    foliage = create_road_image()
    foliage.pixels[..., ::2] -= 30  # reduce red and blue
    assert count_insertions(foliage) == 0
