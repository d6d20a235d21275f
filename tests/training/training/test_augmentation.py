"""Geometric, photometric and compositing transforms."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.random import default_rng

from roadscope.datasets.patches import Patch
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.blending import transfer_cracks
from roadscope.training.data.transforms.copy_paste import (
    extract_object_patches,
    inpaint_cracks,
    paste_patches,
)
from roadscope.training.data.transforms.geometric import (
    apply_random_affine,
    build_mosaic,
    choose_zoom_box,
    zoom_to_box,
)
from roadscope.training.data.transforms.pavement_overlay import overlay_pavement
from roadscope.training.data.transforms.photometric import apply_photometric_augmentation
from roadscope.training.data.transforms.surfaces import recolor_road
from roadscope.training.recipe import Augmentation

NO_ROTATION = Augmentation(rotation_deg=0)
SEEDS = st.integers(0, 10**6)


def create_rectangle_image():
    """Return a black image with a white rectangle, which is also its box and its mask."""
    pixels = np.zeros((100, 160, 3), np.uint8)
    pixels[30:70, 40:100] = 255
    boxes = np.array([[40.0, 30, 100, 70]])
    return AnnotatedImage(pixels, boxes, np.array([1]), pixels[..., :1].copy())


def create_image_without_boxes(pixels, masks=None):
    return AnnotatedImage(pixels, np.zeros((0, 4)), np.zeros(0, int), masks)


def generate_asphalt(gray_level, relative_std, seed):
    """Return uint8 (120, 120, 3) of gray noise."""
    gray = gray_level * default_rng(seed).normal(1, relative_std, (120, 120))
    return cv2.merge([gray.clip(0, 255).astype(np.uint8)] * 3)


def create_cracked_image():
    """Return asphalt of gray level 120 with one boxed vertical crack of gray level 50."""
    pixels = generate_asphalt(120, 0.05, 1)
    pixels[40:100, 59:61] = 50
    return AnnotatedImage(pixels, np.array([[45.0, 35, 75, 105]]), np.array([0]))


def compute_bounding_box(mask):
    """Return the xyxy box, in pixel corners, of the true values of `mask` (H, W)."""
    rows, columns = mask.nonzero()
    return columns.min(), rows.min(), columns.max() + 1, rows.max() + 1


@given(SEEDS)
def test_random_affine_transforms_boxes_and_masks_with_pixels(seed):
    image = apply_random_affine(create_rectangle_image(), (96, 96), NO_ROTATION, default_rng(seed))
    assert np.array_equal(image.pixels[..., 0] > 200, image.masks[..., 0] > 200)
    for box in image.boxes:
        assert box == pytest.approx(compute_bounding_box(image.pixels[..., 0] > 127), abs=0.6)


@given(SEEDS)
def test_mosaic_boxes_cover_their_objects(seed):
    mosaic = build_mosaic([create_rectangle_image()] * 4, 128, NO_ROTATION, default_rng(seed))
    assert mosaic.pixels.shape == (128, 128, 3)
    assert mosaic.masks.shape == (128, 128, 1)
    for x1, y1, x2, y2 in mosaic.boxes.round().astype(int):
        assert (mosaic.pixels[y1:y2, x1:x2] > 127).mean() > 0.95


@pytest.mark.parametrize(("label", "expected_box_count"), [("pothole", 1), ("D50", 0)])
def test_pasted_patch_is_on_road_and_color_matched(label, expected_box_count):
    pixels = np.full((200, 200, 3), 90, np.uint8)
    pixels[:90] = 230  # sky
    patch_pixels = np.full((30, 40, 3), 180, np.uint8)
    patch_pixels[10:20, 10:30] = 40  # the central half of the width, and third of the height
    frame_box = np.array([0.4, 0.7, 0.6, 0.85])
    patch = Patch(patch_pixels, frame_box, np.array([[0.0, 0, 1, 1]]), [label])
    background = create_image_without_boxes(pixels)
    image = paste_patches(background, [patch], ["pothole"], 1, default_rng(0))
    is_changed = np.abs(image.pixels.astype(int) - pixels).max(2) > 5
    assert 120 < is_changed.sum() < 400
    assert not is_changed[:91].any()
    assert len(image.boxes) == expected_box_count
    for x1, y1, x2, y2 in image.boxes:
        dx, dy = (x2 - x1) / 4, (y2 - y1) / 3
        dark_box = (x1 + dx, y1 + dy, x2 - dx, y2 - dy)
        assert dark_box == pytest.approx(compute_bounding_box(is_changed), abs=1.5)


@given(SEEDS, st.booleans())
def test_pavement_overlay_stays_on_road_and_boxes_its_damage(seed, is_overhead):
    road_mask = np.zeros((200, 200, 1), np.uint8)
    road_mask[100:] = 255
    background = create_image_without_boxes(np.full((200, 200, 3), 120, np.uint8), road_mask)
    close_up = cv2.circle(np.full((120, 120, 3), 150, np.uint8), (60, 60), 8, (40, 40, 40), -1)
    pavement = AnnotatedImage(close_up, np.array([[51.0, 51, 69, 69]]), np.array([3]))
    image = overlay_pavement(background, pavement, is_overhead, default_rng(seed))
    rows, columns = (image.pixels[..., 0] < 90).nonzero()
    assert (image.pixels[:100] == 120).all()
    for box in image.boxes:
        assert box == pytest.approx([columns.min(), rows.min(), columns.max(), rows.max()], abs=4)


@pytest.mark.parametrize("seed", range(8))
def test_crack_transfer_omits_paint_and_texture_of_patch(seed):
    road, patch = generate_asphalt(100, 0.04, 1), generate_asphalt(160, 0.1, 2)
    patch[:, 39:41], patch[:, 75:105] = 50, 255  # a crack, and a painted line
    blended = transfer_cracks(road, patch, default_rng(seed))[30:90].astype(float)
    assert blended[:, 39:41].mean() < 65
    assert blended[:, 80:100].mean() == pytest.approx(100, abs=3)
    assert 3 < blended[:, 48:68].std() < 9  # the road's std is 4, and the patch's is 16


def test_inpainting_removes_crack_and_box_and_preserves_texture():
    image = create_cracked_image()
    inpainted = inpaint_cracks(image, ["longitudinal_crack"])
    assert len(inpainted.boxes) == 0
    assert len(inpainted.class_ids) == 0
    assert 110 < inpainted.pixels[40:100, 59:61].mean() < 125
    assert inpainted.pixels[40:100, 46:54].std() == pytest.approx(6, rel=0.25)
    assert image.pixels[70, 60, 0] == 50  # the input, which may be cached, is unchanged


def test_inpainting_skips_image_with_pothole():
    image = create_cracked_image()
    assert inpaint_cracks(image, ["pothole"]) is image


@pytest.mark.parametrize("seed", range(12))
def test_nested_box_is_flipped_with_its_patch(seed):
    pixels = np.full((200, 200, 3), 120, np.uint8)
    pixels[135:150, 90:93] = 30
    boxes = np.array([[70.0, 125, 140, 185], [86, 132, 97, 153]])
    classes = ["alligator_crack", "longitudinal_crack"]
    source = AnnotatedImage(pixels, boxes, np.array([0, 1]))
    outer_patch, _ = extract_object_patches([source], classes)
    background = create_image_without_boxes(np.full_like(pixels, 120))
    image = paste_patches(background, [outer_patch], classes, 1, default_rng(seed))
    [(x1, y1, x2, y2)] = image.boxes[image.class_ids == 1]
    rows, columns = (image.pixels[..., 0] < 90).nonzero()
    assert x1 <= columns.min() <= columns.max() <= x2
    assert y1 <= rows.min() <= rows.max() <= y2


@given(SEEDS)
def test_zoom_enlarges_pothole_and_its_box_equally(seed):
    rng, image = default_rng(seed), create_rectangle_image()
    zoomed = zoom_to_box(image, choose_zoom_box(image, ["crack", "pothole"], rng), 256, rng)
    [box] = zoomed.boxes
    assert box[2] - box[0] >= 0.3 * 256 - 1
    assert box == pytest.approx(compute_bounding_box(zoomed.masks[..., 0] > 127), abs=0.6)


@given(SEEDS)
def test_recoloring_changes_only_road_and_preserves_cracks(seed):
    cracked, road_mask = create_cracked_image(), np.zeros((120, 120, 1), np.uint8)
    road_mask[32:] = 255
    image = AnnotatedImage(cracked.pixels, cracked.boxes, cracked.class_ids, road_mask)
    pixels = recolor_road(image, default_rng(seed)).pixels
    assert np.array_equal(pixels[:24], image.pixels[:24])
    assert not np.array_equal(pixels[40:], image.pixels[40:])
    assert pixels[40:100, 59:61].mean() < 0.6 * pixels[40:100, 62:64].mean()


def test_brightening_changes_only_dark_images():
    settings = Augmentation(brightening=1, colour=0, blur=0, shadow=0, glare=0, compression=0)
    dark, bright = (np.full((32, 32, 3), gray_level, np.uint8) for gray_level in (30, 160))
    rng = default_rng(0)
    mean_levels = [apply_photometric_augmentation(dark, settings, rng).mean() for _ in range(20)]
    assert min(mean_levels) >= 30
    assert 60 < max(mean_levels) < 128
    assert np.array_equal(apply_photometric_augmentation(bright, settings, rng), bright)
