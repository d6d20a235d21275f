"""Writing labels in the YOLO dataset layout that Ultralytics reads."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from roadscope.boxes import Detection, Size
from roadscope.datasets.samples import Annotation
from roadscope.labels import DAMAGE_LABELS


def write_labels(
    image_path: Path, image_size: Size, objects: Iterable[Annotation | Detection]
) -> None:
    """Write the boxes of `objects` in the `labels` directory that corresponds to `image_path`."""
    lines = []
    for item in objects:
        top_left, bottom_right = np.reshape(item.box, (2, 2)) / image_size
        center, box_size = (top_left + bottom_right) / 2, bottom_right - top_left
        values = (DAMAGE_LABELS.index(item.label), *center, *box_size)
        lines.append(" ".join(map(str, values)))
    path = Path("/labels/".join(image_path.as_posix().rsplit("/images/", 1))).with_suffix(".txt")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(lines))


def write_manifest(root: Path, train: str, val: str) -> Path:
    names = json.dumps(DAMAGE_LABELS)
    (root / "data.yaml").write_text(f"path: {root}\ntrain: {train}\nval: {val}\nnames: {names}")
    return root / "data.yaml"
