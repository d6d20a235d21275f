"""Writing YOLO labels, which `yolo.py` reads. PyYAML is not used: the base install lacks it."""

import json
from pathlib import Path

from roadscope.boxes import Box, Size
from roadscope.datasets.reviewed_frames import FramesBySplit
from roadscope.utils.files import write_text


def write_yolo_labels(
    output_directory: Path, frames_by_split: FramesBySplit, classes: list[str]
) -> None:
    """Write `labels/<split>/<name>.txt` for each frame, and `data.yaml`."""
    for split, frames in frames_by_split.items():
        for frame in frames:
            lines = [
                _format_box(classes.index(label), box, frame.size) for label, box in frame.boxes
            ]
            path = output_directory / "labels" / split / f"{frame.name}.txt"
            write_text(path, "".join(lines), durable=False)
    split_lines = "".join(f"{split}: images/{split}\n" for split in frames_by_split)
    class_lines = "".join(f"  {index}: {json.dumps(name)}\n" for index, name in enumerate(classes))
    write_text(output_directory / "data.yaml", f"{split_lines}names:\n{class_lines}", durable=False)


def _format_box(class_index: int, box: Box, image_size: Size) -> str:
    """Return a line with the center and the size of `box` as fractions of `image_size`."""
    (x1, y1, x2, y2), (width, height) = box, image_size
    values = (x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height
    return f"{class_index} {' '.join(f'{value:.6f}' for value in values)}\n"
