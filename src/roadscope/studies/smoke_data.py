"""Small simulated datasets and settings with which any study runs in a minute or two."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import default_rng

from roadscope.media.image_file import save_image
from roadscope.simulation.tiles import Tile, render_tile
from roadscope.utils.files import create_generated_directory

_GRAY_LEVELS_BY_VENDOR = {"a": 130, "b": 70}
_BASE_SETTINGS = {"pretrained": False, "input_size": 96, "batch_size": 8}
_DETECTOR_SETTINGS = _BASE_SETTINGS | {
    "preset": "road-small",
    "backbone": "test_resnet",
    "epochs": 10,
    "learning_rate": 5e-3,
}


def prepare_smoke_study(
    study_name: str, output_directory: Path
) -> tuple[list[Path], dict[str, Any]]:
    """Write the datasets of `study_name`, and return their paths and the training settings."""
    root = create_generated_directory(output_directory / "simulated").resolve()
    if study_name == "self-supervised":
        paths = [_write_class_directories(root / "crops"), _write_mask_dataset(root / "cracks")]
        return paths, _BASE_SETTINGS | {"preset": "vit-micro", "epochs": 2}
    vendors = ["a", "b"] if study_name == "vendors" else ["a"]
    paths = [_write_coco_dataset(root / name, _GRAY_LEVELS_BY_VENDOR[name]) for name in vendors]
    if study_name == "compare":
        return paths, _BASE_SETTINGS | {"presets": ["road-small", "yolo11n"], "epochs": 5}
    return paths, _DETECTOR_SETTINGS


def _render_tiles(
    split_sizes: dict[str, int], gray_level: int, defect_count: int
) -> list[tuple[str, str, Tile]]:
    """Return the split, the file name and the tile of each image. `gray_level` is also the seed."""
    rng = default_rng(gray_level)
    return [
        (split, f"{index}.png", render_tile(rng, gray_level, defect_count))
        for split, count in split_sizes.items()
        for index in range(count)
    ]


def _write_coco_dataset(root: Path, gray_level: int) -> Path:
    coco_by_split: dict[str, dict[str, list[Any]]] = {}
    class_ids: dict[str, int] = {}
    tiles = _render_tiles({"train": 32, "val": 12}, gray_level, defect_count=2)
    for image_id, (split, file_name, tile) in enumerate(tiles):
        save_image(tile.pixels, root / split / "images" / file_name)
        save_image(tile.range_image, root / split / "range" / file_name)
        coco = coco_by_split.setdefault(split, {"images": [], "annotations": []})
        coco["images"].append({"id": image_id, "file_name": f"images/{file_name}"})
        for label, (x1, y1, x2, y2) in tile.boxes:
            class_id = class_ids.setdefault(label, len(class_ids))
            coco["annotations"].append(
                {"image_id": image_id, "category_id": class_id, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            )
    categories = [{"id": class_id, "name": name} for name, class_id in class_ids.items()]
    for split, coco in coco_by_split.items():
        (root / split / "labels.json").write_text(json.dumps(coco | {"categories": categories}))
    return root


def _write_class_directories(root: Path) -> Path:
    source_tiles = _render_tiles({"train": 64, "val": 24}, gray_level=130, defect_count=1)
    target_tiles = _render_tiles({"target": 24}, gray_level=80, defect_count=1)
    for split, file_name, tile in source_tiles + target_tiles:
        label, _ = tile.boxes[0]
        save_image(tile.pixels, root / split / label / file_name)
    return root


def _write_mask_dataset(root: Path) -> Path:
    tiles = _render_tiles({"train": 16, "val": 4}, gray_level=120, defect_count=2)
    for split, file_name, tile in tiles:
        save_image(tile.pixels, root / split / "images" / file_name)
        save_image(tile.crack_mask * np.uint8(255), root / split / "crack" / file_name)
    return root
