"""Patches for copy-paste augmentation: crops of labeled boxes, with their source positions."""

import csv
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from roadscope.boxes import box_intersections
from roadscope.config import Settings, validate_config
from roadscope.datasets.class_names import canonicalize_label
from roadscope.errors import RoadscopeError, UnreadableInputError
from roadscope.media.image_file import Photo

_MIN_INSIDE_FRACTION = 0.5


@dataclass(frozen=True)
class Patch:
    """A crop of a frame, and every box of that frame that lies mostly inside the crop."""

    pixels: np.ndarray  # (height, width, 3)
    frame_box: np.ndarray  # (4,): the crop's x1, y1, x2, y2 as fractions of the frame
    boxes: np.ndarray  # (N, 4), as fractions of the crop
    labels: list[str]


class _PatchRow(Settings, extra="ignore", str_strip_whitespace=True):
    file: str
    label: str = Field(alias="class")
    frame: str
    frame_size: float = Field(gt=0)
    xmin: float
    ymin: float
    xmax: float
    ymax: float


def load_patches(directory: Path) -> list[Patch]:
    """Load the patches that `patches.csv` in `directory` lists, from its `images/`.

    The columns are file, class, frame, frame_size, xmin, ymin, xmax and ymax.
    """
    rows_by_frame, csv_path = defaultdict(list), directory / "patches.csv"
    header, *lines = csv_path.read_text("utf-8-sig", "replace").splitlines() or [""]
    delimiter = max(",;\t", key=header.count)
    columns, *records = csv.reader([header.lower(), *lines], delimiter=delimiter)
    for line_number, cells in enumerate(records, 2):
        if any(map(str.strip, cells)):
            values = dict(zip(map(str.strip, columns), cells, strict=False))
            row = validate_config(_PatchRow, values, f"Line {line_number} of {csv_path}")
            rows_by_frame[row.frame].append(row)
    if not rows_by_frame:
        raise RoadscopeError(f"{csv_path} lists no patches.")
    try:
        return [
            patch
            for rows in rows_by_frame.values()
            for patch in _load_frame_patches(rows, directory)
        ]
    except UnreadableInputError as error:
        raise RoadscopeError(f"A patch in {directory} cannot be used: {error}") from None


def _load_frame_patches(rows: list[_PatchRow], directory: Path) -> list[Patch]:
    return build_frame_patches(
        [Photo(directory / "images" / row.file).read_pixels() for row in rows],
        np.array([np.divide([r.xmin, r.ymin, r.xmax, r.ymax], r.frame_size) for r in rows]),
        [canonicalize_label(row.label) for row in rows],
    )


def build_frame_patches(
    crops: list[np.ndarray], frame_boxes: np.ndarray, labels: list[str]
) -> list[Patch]:
    """Return a patch for each of `frame_boxes`, (N, 4) as fractions of one frame."""
    intersections = box_intersections(frame_boxes, frame_boxes)
    areas = intersections.diagonal()
    patches = []
    for crop, frame_box, overlap_areas in zip(crops, frame_boxes, intersections, strict=True):
        indices = np.flatnonzero(overlap_areas > _MIN_INSIDE_FRACTION * areas)
        origin, size = frame_box[:2], frame_box[2:] - frame_box[:2]
        boxes = (frame_boxes[indices] - np.tile(origin, 2)) / np.tile(size, 2)
        patches.append(Patch(crop, frame_box, boxes.clip(0, 1), [labels[i] for i in indices]))
    return patches
