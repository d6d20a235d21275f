"""The labeled frames of a reviewed survey, split into train and val by position on the road."""

import math
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import shapely

from roadscope.boxes import Box, Size
from roadscope.errors import RoadscopeError
from roadscope.labels import is_asset
from roadscope.media.export import encode_jpeg
from roadscope.surveying.corrections.state import ReviewState
from roadscope.surveying.storage.source_resolver import SourceResolver
from roadscope.surveying.storage.store import read_survey_file
from roadscope.surveying.structures.observations import FrameKey
from roadscope.utils.files import write_atomically

_VAL_FRACTION = 0.2
_MIN_SPLIT_GAP_M = 25.0  # the visible range of a camera
_MIN_SPLIT_GAP_S = 2.0  # for video without positions
_MAX_STEM_LENGTH = 80
_JPEG_QUALITY = 95


@dataclass(frozen=True)
class LabeledFrame:
    key: FrameKey
    name: str  # a file stem that is unique in the survey
    size: Size
    boxes: list[tuple[str, Box]]  # label and box
    split: str | None  # None if the frame overlaps the road of the val split
    undecided_indices: frozenset[int]  # into `boxes`: assets that only the model has labeled

    @property
    def file_name(self) -> str:
        return f"{self.name}.jpg"


type FramesBySplit = dict[str, list[LabeledFrame]]


@dataclass(frozen=True)
class ReviewedFrames:
    frames: list[LabeledFrame]
    classes: list[str]
    source_resolver: SourceResolver
    incomplete_count: int  # frames that have a decision, but also an undecided defect

    def write_image(self, frame: LabeledFrame, output_directory: Path) -> Path:
        """Write `frame` as a JPEG unless its file exists, and return the path.

        The image is upright and has no EXIF data, which would reveal the position.
        """
        path = output_directory / frame.file_name
        if not path.exists():
            pixels = self.source_resolver.read_frame(frame.key)
            with write_atomically(path, durable=False) as temporary_path:
                temporary_path.write_bytes(encode_jpeg(pixels, quality=_JPEG_QUALITY))
        return path


def read_reviewed_frames(
    survey_directory: Path, search_directory: Path | None = None
) -> ReviewedFrames:
    """Return the frames that have a decision and no undecided defect.

    `search_directory` is searched for source files that have moved.
    """
    survey_file = read_survey_file(survey_directory, load_evidence=False)
    metadata = survey_file.metadata
    if metadata.best_frames_only:
        raise RoadscopeError(
            f"The survey in {survey_directory} is from an earlier roadscope, and stores only one "
            "frame of each defect. Run the same `roadscope survey` again first; the decisions are "
            "kept."
        )
    state = ReviewState(survey_file.review)
    frame_keys = state.list_labeled_frames()
    if not frame_keys:
        raise RoadscopeError(
            f"No frame of {survey_directory} has every box decided. Decide them with "
            f"`roadscope review {survey_directory}`."
        )
    source_hashes = metadata.source_hashes
    frames = [
        _build_labeled_frame(state, frame_key, split, source_hashes)
        for frame_key, split in zip(frame_keys, _assign_splits(frame_keys, state), strict=True)
    ]
    box_labels = (label for frame in frames for label, _ in frame.boxes)
    return ReviewedFrames(
        frames=frames,
        classes=list(dict.fromkeys([*metadata.settings.model_classes, *box_labels])),
        source_resolver=SourceResolver(survey_directory, metadata, search_directory),
        incomplete_count=len({decision.frame_key for decision in state.decisions}) - len(frames),
    )


def _build_labeled_frame(
    state: ReviewState, frame_key: FrameKey, split: str | None, source_hashes: dict[str, str]
) -> LabeledFrame:
    records_and_boxes = [
        (tracked.defect, observation.box)
        for tracked, observation in state.list_observations(frame_key)
        if tracked.is_active
    ]
    source, time_s = frame_key
    stem = PurePosixPath(source).stem[:_MAX_STEM_LENGTH]
    time_suffix = "" if time_s is None else f"-{round(1000 * time_s):08d}"
    return LabeledFrame(
        key=frame_key,
        name=f"{stem}-{source_hashes[source][:8]}{time_suffix}",
        size=state.evidence.get_posed_frame(frame_key).camera.size,
        boxes=[(record.label, box) for record, box in records_and_boxes],
        split=split,
        undecided_indices=frozenset(
            index for index, (record, _) in enumerate(records_and_boxes) if not record.review
        ),
    )


def _assign_splits(frame_keys: list[FrameKey], state: ReviewState) -> list[str | None]:
    """Return "val" for the last frames, None for those that show the same road, or else "train"."""
    evidence = state.evidence
    val_start = len(frame_keys) - round(_VAL_FRACTION * len(frame_keys))
    val_keys = frame_keys[val_start:]
    val_points = [
        evidence.get_posed_frame(key).point
        for key in val_keys
        if evidence.get_sequence(key).is_located
    ]
    val_tree = shapely.STRtree(shapely.points(np.reshape(val_points, (-1, 2))))
    # One worn line can run the length of a drive, so for assets only the distance applies.
    val_records = (t.defect for key in val_keys for t, _ in state.list_observations(key))
    val_defect_ids = {record.id for record in val_records if not is_asset(record.label)}
    val_start_times_s = {source: time_s or 0 for source, time_s in reversed(val_keys)}

    def overlaps_val_split(key: FrameKey) -> bool:
        if any(tracked.defect.id in val_defect_ids for tracked, _ in state.list_observations(key)):
            return True
        if evidence.get_sequence(key).is_located:
            point = shapely.Point(evidence.get_posed_frame(key).point)
            return len(val_tree.query(point, "dwithin", _MIN_SPLIT_GAP_M)) > 0
        source, time_s = key
        return val_start_times_s.get(source, math.inf) - (time_s or 0) < _MIN_SPLIT_GAP_S

    splits = [None if overlaps_val_split(key) else "train" for key in frame_keys[:val_start]]
    return splits + ["val"] * len(val_keys)
