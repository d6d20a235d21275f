"""Datasets in which only some images have a road mask."""

import numpy as np
import pytest
from PIL import Image

from roadscope.datasets.formats.masks import attach_road_masks
from roadscope.datasets.loader import load_dataset
from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import ModelInfo
from roadscope.labels import MASK_CLASSES
from roadscope.training.data.collate import DenseBatchBuilder
from roadscope.training.recipe import Recipe

from helpers.synthetic_datasets import write_voc_dataset

GEOMETRY_ONLY = dict.fromkeys(("colour", "blur", "shadow", "glare", "compression"), 0)


def test_mosaic_never_mixes_images_with_and_without_masks(tmp_path):
    root, masks_directory = write_voc_dataset(tmp_path / "data", train=8), tmp_path / "masks"
    masks_directory.mkdir()
    for index in range(8):  # images with a mask are red and all road; the others are blue
        color = "red" if index < 3 else "blue"
        Image.new("RGB", (144, 80), color).save(root / "train" / "images" / f"{index}.png")
        if color == "red":
            Image.new("L", (144, 80), 255).save(masks_directory / f"{index}.png")
    dataset = load_dataset(root)
    attach_road_masks(dataset, masks_directory)
    assert dataset.diagnostics.counts["train image has no road mask"] == 5

    recipe = Recipe(data=[{"path": root}], batch_size=8, augmentation=GEOMETRY_ONLY | {"mosaic": 1})
    info = ModelInfo(classes=dataset.classes, mask_classes=MASK_CLASSES, input_size=96)
    for step in range(5):
        batch = DenseBatchBuilder([dataset], recipe, info).build_batch(step, 0)
        has_red, has_blue = ((batch.pixels[..., c] > 200).flatten(1).any(1) for c in (0, 2))
        assert batch.mask_indices.tolist() == np.flatnonzero(has_red).tolist()
        assert has_blue.tolist() == (~has_red).tolist()
        assert batch.labeled_mask_classes.tolist() == [[1, 0, 0]] * 3


def test_road_masks_that_match_no_image_are_rejected(tmp_path):
    dataset = load_dataset(write_voc_dataset(tmp_path / "data", train=2))
    (tmp_path / "masks").mkdir()
    with pytest.raises(RoadscopeError, match="road_masks: no file"):
        attach_road_masks(dataset, tmp_path / "masks")
