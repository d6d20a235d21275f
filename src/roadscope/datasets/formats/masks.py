"""Mask directories: next to `images`, a directory for each class with a binary mask per image."""

import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from roadscope.boxes import Size
from roadscope.datasets.file_index import FileIndex, try_open_image
from roadscope.datasets.samples import Annotation, Dataset, LoadDiagnostics, Sample
from roadscope.errors import RoadscopeError, UnreadableInputError
from roadscope.labels import MASK_CLASSES, POTHOLE
from roadscope.media.image_file import open_photo

_MIN_POTHOLE_PIXELS = 30
_ASPECT_RATIO_TOLERANCE = 0.03
_SIZE_PRESERVING_ORIENTATIONS = (2, 3, 4)  # EXIF flips and the half turn


def parse_mask_class(directory: Path) -> str | None:
    """Return the mask class that `directory` is named after, in the singular or plural."""
    name = directory.name.lower().removesuffix("s")
    return name if name in MASK_CLASSES else None


def has_mask_directories(file_index: FileIndex) -> bool:
    directories = {path.parent for path in file_index.image_paths}
    return any(
        parse_mask_class(directory) and directory.with_name("images") in directories
        for directory in directories
    )


def read_mask(path: Path) -> np.ndarray:
    """Return a boolean (height, width) mask.

    The file may use 0 and 1 or 0 and 255, and may have JPEG artifacts.
    """
    try:
        with open_photo(path) as image:
            values = np.asarray(image if image.mode == "P" else image.convert("L"))
    except UnreadableInputError as error:
        raise RoadscopeError(f"The mask {path} cannot be used: {error}.") from None
    return values > values.max() // 2


def read_mask_directories(file_index: FileIndex) -> Dataset:
    """Read the images that have a mask of every class. Pothole masks also yield boxes."""
    diagnostics, samples = LoadDiagnostics(), []
    masks_by_image: dict[tuple[Path, str], dict[str, Path]] = defaultdict(dict)
    for path in file_index.image_paths:
        if name := parse_mask_class(path.parent):
            masks_by_image[path.parent.parent, path.stem][name] = path
        elif path.parent.name != "images":
            diagnostics.add(f"file skipped: {path.parent.name!r} is not a mask class", path)
    mask_classes = [
        name for name in MASK_CLASSES if any(name in masks for masks in masks_by_image.values())
    ]
    for path in (path for path in file_index.image_paths if path.parent.name == "images"):
        mask_paths = masks_by_image.get((path.parent.parent, path.stem), {})
        if missing_classes := [name for name in mask_classes if name not in mask_paths]:
            diagnostics.add(f"image skipped: it has no {missing_classes[0]} mask", path)
        elif sample := _read_sample(path, file_index.infer_split(path), mask_paths, diagnostics):
            samples.append(sample)
    if POTHOLE not in mask_classes:
        return Dataset("masks", samples, [], mask_classes, diagnostics)
    with ThreadPoolExecutor() as pool:
        for sample, boxes in zip(samples, pool.map(_extract_pothole_boxes, samples), strict=True):
            sample.annotations = boxes
    return Dataset("masks", samples, [POTHOLE], mask_classes, diagnostics)


def attach_road_masks(dataset: Dataset, directory: Path) -> None:
    """Give each train image the mask in `directory` that has its file stem, if there is one."""
    mask_paths = {path.stem: path for path in FileIndex(directory).image_paths}
    train_samples = dataset.get_split("train")
    if not any(sample.path.stem in mask_paths for sample in train_samples):
        raise RoadscopeError(
            f"road_masks: no file in {directory} has the name of a train image of {dataset.name}."
        )
    for sample in train_samples:
        if sample.path.stem in mask_paths:
            sample.masks = sample.masks | {"road": mask_paths[sample.path.stem]}
        elif "road" not in sample.masks:
            dataset.diagnostics.add("train image has no road mask", sample.path)
    dataset.mask_classes = list(dict.fromkeys(["road", *dataset.mask_classes]))


def _read_sample(
    path: Path, split: str | None, mask_paths: dict[str, Path], diagnostics: LoadDiagnostics
) -> Sample | None:
    photo = try_open_image(path, diagnostics)
    if photo is None:
        return None
    masks = [try_open_image(mask_path, diagnostics) for mask_path in mask_paths.values()]
    if photo.orientation in _SIZE_PRESERVING_ORIENTATIONS:
        diagnostics.add("masks assumed to be drawn on the upright image, not the stored one", path)
    if not all(mask and _has_same_aspect_ratio(mask.stored_size, photo.size) for mask in masks):
        diagnostics.add("image skipped: a mask differs from the upright image in shape", path)
        return None
    return Sample(path, photo.size, split, masks=mask_paths)


def _has_same_aspect_ratio(first: Size, second: Size) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=_ASPECT_RATIO_TOLERANCE)


def _extract_pothole_boxes(sample: Sample) -> list[Annotation]:
    """Return a box for each connected component of the pothole mask of `sample`.

    Cracks get no boxes, because a crack mask does not record the type of crack.
    """
    mask = read_mask(sample.masks[POTHOLE])
    if not mask.any():
        return []
    scale_x, scale_y = sample.size[0] / mask.shape[1], sample.size[1] / mask.shape[0]
    components = cv2.connectedComponentsWithStats(mask.view(np.uint8))[2][1:].tolist()
    return [
        Annotation(
            POTHOLE, (x * scale_x, y * scale_y, (x + width) * scale_x, (y + height) * scale_y)
        )
        for x, y, width, height, pixel_count in components
        if pixel_count >= _MIN_POTHOLE_PIXELS
    ]
