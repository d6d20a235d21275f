"""The `export-labels` command, which writes reviewed frames as a COCO, YOLO or VOC dataset.

The writers in `formats/` are separate modules from the readers, which may import packages of the
training extra. This command needs only the base install.
"""

from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from roadscope.datasets.formats.coco_writer import write_coco_labels
from roadscope.datasets.formats.voc_writer import write_voc_labels
from roadscope.datasets.formats.yolo_writer import write_yolo_labels
from roadscope.datasets.reviewed_frames import FramesBySplit, ReviewedFrames, read_reviewed_frames
from roadscope.errors import RoadscopeError
from roadscope.utils.files import PathLike, lock_directory
from roadscope.utils.progress import SILENT_REPORTER, Reporter


class _LabelFormat(NamedTuple):
    images_directory_template: str
    write_labels: Callable[[Path, FramesBySplit, list[str]], None]


_LABEL_FORMATS = {
    "coco": _LabelFormat("images/{split}", write_coco_labels),
    "yolo": _LabelFormat("images/{split}", write_yolo_labels),
    "voc": _LabelFormat("JPEGImages", write_voc_labels),
}


def export_labels(
    survey: PathLike,
    output: PathLike,
    *,
    format: str = "coco",
    sources: PathLike | None = None,
    reporter: Reporter = SILENT_REPORTER,
) -> dict[str, int]:
    """Write the reviewed frames of `survey`, with their boxes, to the empty directory `output`.

    `format` is "coco", "yolo" or "voc". `sources` is a directory to search for recordings that
    have moved. Returns the number of frames in each split.
    """
    output_directory = Path(output)
    if format not in _LABEL_FORMATS:
        raise RoadscopeError(f"format must be one of {', '.join(_LABEL_FORMATS)}; got {format!r}.")
    images_directory_template, write_labels = _LABEL_FORMATS[format]
    reviewed = read_reviewed_frames(Path(survey), Path(sources) if sources else None)
    resume_marker = output_directory / f".unfinished-{format}"
    if not resume_marker.exists() and any(output_directory.glob("[!.]*")):
        raise RoadscopeError(
            f"{output_directory} is not empty, and old labels there could be mistaken for new "
            "ones. Choose a new directory."
        )
    frames_by_split: FramesBySplit = {}
    for frame in reviewed.frames:
        source, _ = frame.key
        reviewed.source_resolver.find_path(source)  # fail before anything is written
        if frame.split:
            frames_by_split.setdefault(frame.split, []).append(frame)
    _log_omissions(reviewed, reporter)
    frames = list(chain.from_iterable(frames_by_split.values()))
    with (
        lock_directory(output_directory),
        reporter.track_progress("Writing frames", len(frames)) as progress_bar,
    ):
        resume_marker.touch()
        for index, frame in enumerate(frames):
            images_directory = images_directory_template.format(split=frame.split)
            reviewed.write_image(frame, output_directory / images_directory)
            progress_bar.update_progress(index)
        write_labels(output_directory, frames_by_split, reviewed.classes)
        resume_marker.unlink()
    return {split: len(split_frames) for split, split_frames in frames_by_split.items()}


def _log_omissions(reviewed: ReviewedFrames, reporter: Reporter) -> None:
    frames = reviewed.frames
    counts = {
        "Frames skipped, since they overlap the road of the val split": sum(
            frame.split is None for frame in frames
        ),
        "Frames skipped, since they have an undecided box": reviewed.incomplete_count,
        "Boxes of undecided assets, written as the model predicted them": sum(
            len(frame.undecided_indices) for frame in frames if frame.split
        ),
    }
    for description, count in counts.items():
        if count:
            reporter.log_message(f"{description}: {count:,}.")
