"""Reading COCO datasets, which have one JSON file for each split."""

import json
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import Any

from roadscope.boxes import Box
from roadscope.datasets.file_index import (
    MISSING_IMAGE_REASON,
    FileIndex,
    find_split_name,
    try_open_image,
)
from roadscope.datasets.orientation import orient_annotations
from roadscope.datasets.samples import Annotation, Dataset, Sample
from roadscope.errors import RoadscopeError
from roadscope.utils.files import check_file_size

MAX_JSON_MB = 1000


def read_json(path: Path) -> Any:
    try:
        return json.loads(check_file_size(path, MAX_JSON_MB).read_bytes())
    except (ValueError, RecursionError) as error:
        raise RoadscopeError(f"{path} is not valid JSON: {error}") from None


def parse_bbox(bbox: list[float]) -> Box:
    """Convert COCO's x, y, width, height to x1, y1, x2, y2."""
    x, y, width, height = map(float, bbox)
    return x, y, x + width, y + height


def read_coco(json_paths: list[Path], file_index: FileIndex, require_images: bool) -> Dataset:
    """Read `json_paths` into one dataset.

    If `require_images` is False, a missing image keeps its sample, with the size that the JSON
    declares. That is enough to evaluate saved predictions.
    """
    dataset = Dataset("COCO", [])
    for path in json_paths:
        content = read_json(path)
        is_coco = isinstance(content, dict) and {"images", "categories"} <= content.keys()
        if not is_coco or path.name.startswith("person_keypoints"):
            dataset.diagnostics.add("JSON file skipped: it contains no COCO boxes", path)
            continue
        try:
            _add_samples(dataset, content, path, file_index, require_images)
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise RoadscopeError(f"{path} is not valid COCO: {error!r}") from None
    return dataset


def _add_samples(
    dataset: Dataset,
    content: dict[str, Any],
    json_path: Path,
    file_index: FileIndex,
    require_images: bool,
) -> None:
    names = {int(entry["id"]): str(entry["name"]).strip() for entry in content["categories"]}
    dataset.category_names |= names
    annotations_by_image = _parse_annotations(content.get("annotations", []), names)
    # Roboflow lists the supercategory of all classes as a class without any box.
    supercategories = {entry.get("supercategory") for entry in content["categories"]}
    used_labels = {a.label for a in chain.from_iterable(annotations_by_image.values())}
    classes = (n for n in names.values() if n in used_labels or n not in supercategories)
    dataset.classes = list(dict.fromkeys([*dataset.classes, *classes]))

    split = find_split_name(json_path.stem) or file_index.infer_split(json_path)
    for entry in content["images"]:
        name, image_id = Path(entry["file_name"].replace("\\", "/")), entry["id"]
        declared_size = (int(entry.get("width") or 0), int(entry.get("height") or 0))
        annotations = annotations_by_image.pop(str(image_id), [])
        path = file_index.find_image(name, json_path)
        if path and (photo := try_open_image(path, dataset.diagnostics)):
            annotations = orient_annotations(annotations, declared_size, photo, dataset.diagnostics)
            dataset.samples.append(Sample(path, photo.size, split, annotations, image_id=image_id))
        elif not require_images:
            dataset.samples.append(
                Sample(name, declared_size, split, annotations, image_id=image_id)
            )
        elif path is None:
            dataset.diagnostics.add(MISSING_IMAGE_REASON, name)
    for _ in chain.from_iterable(annotations_by_image.values()):
        dataset.diagnostics.add("box skipped: its image id is not listed", json_path)


def _parse_annotations(
    entries: list[dict[str, Any]], category_names: dict[int, str]
) -> dict[str, list[Annotation]]:
    """Return the annotations in `entries` by image id."""
    annotations_by_image = defaultdict(list)
    for entry in entries:
        label = category_names.get(int(entry["category_id"]), f"category {entry['category_id']}")
        is_crowd = bool(int(entry.get("iscrowd") or 0))
        area = float(entry["area"]) if entry.get("area") else None
        annotations_by_image[str(entry["image_id"])].append(
            Annotation(label, parse_bbox(entry["bbox"]), is_crowd, area)
        )
    return annotations_by_image
