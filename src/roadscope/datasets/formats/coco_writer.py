"""Writing COCO annotations, which `coco.py` reads."""

import json
from pathlib import Path
from typing import Any

from roadscope.datasets.reviewed_frames import FramesBySplit
from roadscope.utils.files import write_text


def write_coco_labels(
    output_directory: Path, frames_by_split: FramesBySplit, classes: list[str]
) -> None:
    """Write `annotations/instances_<split>.json` for each split. All ids start at 1."""
    categories = [{"id": category_id, "name": name} for category_id, name in enumerate(classes, 1)]
    for split, frames in frames_by_split.items():
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, frame in enumerate(frames, 1):
            width, height = frame.size
            images.append(
                {"id": image_id, "file_name": frame.file_name, "width": width, "height": height}
            )
            for label, (x1, y1, x2, y2) in frame.boxes:
                box_xywh = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
                annotations.append(
                    {
                        "image_id": image_id,
                        "category_id": classes.index(label) + 1,
                        "bbox": box_xywh,
                        "id": len(annotations) + 1,
                        "area": box_xywh[2] * box_xywh[3],
                        "iscrowd": 0,
                    }
                )
        document = {"images": images, "annotations": annotations, "categories": categories}
        path = output_directory / "annotations" / f"instances_{split}.json"
        write_text(path, json.dumps(document), durable=False)
