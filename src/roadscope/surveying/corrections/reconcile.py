"""Transferring a review to a new run of its survey, which may use another model.

A defect that has a decision keeps the boxes that the reviewer saw, which are projected again.
Any new detection at the same position is merged into it.
"""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from roadscope.boxes import Box, box_iou
from roadscope.labels import is_asset
from roadscope.surveying.corrections.apply import apply_decisions
from roadscope.surveying.manholes import get_tracking_label
from roadscope.surveying.structures.decisions import Review
from roadscope.surveying.structures.evidence import (
    Evidence,
    IndexedObservation,
    Pass,
    TrackedDefect,
)
from roadscope.surveying.structures.observations import Frame, FrameKey, Observation
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame
from roadscope.surveying.tracking.tracked_defects import measure_defect

_RESTORED_FRAME_REASON = "not processed"
_FRAMES_PER_BLOCK = 12  # candidates are looked up in the same and the adjacent blocks of frames
_MIN_SAME_LABEL_IOU = 0.3
_MIN_OTHER_LABEL_IOU = 0.5
_MAX_GROUND_GAP_M = 0.3
_GROUND_MATCH_SCORE = 0.1  # lower than any match by IoU
# A new pass that is longer than this covers more road than the reviewer decided on.
_MAX_LENGTH_RATIO = 2
_LENGTH_TOLERANCE_M = 2


class _ClipFrame(NamedTuple):
    sequence: FrameSequence
    frame_index: int

    @property
    def posed_frame(self) -> PosedFrame:
        return self.sequence.posed_frames[self.frame_index]

    @property
    def time_s(self) -> float:
        return _get_time_s(self.posed_frame)


def restore_frames(
    sequences: Sequence[FrameSequence], reviewed_keys: Iterable[FrameKey]
) -> list[FrameSequence]:
    """Return `sequences` with any missing frame of `reviewed_keys` inserted, without observations.

    Another camera or GPS track causes other frames to be sampled, so reviewed ones can be missing.
    """
    existing_keys = {posed.frame.key for sequence in sequences for posed in sequence.posed_frames}
    missing_keys = set(reviewed_keys) - existing_keys
    if not missing_keys:
        return list(sequences)
    clips: dict[str, list[_ClipFrame]] = defaultdict(list)
    for sequence in sequences:
        for frame_index, posed in enumerate(sequence.posed_frames if sequence.is_video else []):
            clips[posed.frame.source].append(_ClipFrame(sequence, frame_index))
    # The frames to insert, by sequence and by the index of the nearest existing frame.
    insertions: dict[FrameSequence, dict[int, list[PosedFrame]]] = defaultdict(dict)
    for source, time_s in sorted((s, t) for s, t in missing_keys if s in clips and t is not None):
        nearest, point = _interpolate_point(clips[source], time_s)
        frame = Frame(source, time_s, None, rejection_reason=_RESTORED_FRAME_REASON)
        restored = replace(nearest.posed_frame, frame=frame, point=point)
        insertions[nearest.sequence].setdefault(nearest.frame_index, []).append(restored)
    return [
        _insert_frames(sequence, insertions[sequence]) if sequence in insertions else sequence
        for sequence in sequences
    ]


def _interpolate_point(clip: Sequence[_ClipFrame], time_s: float) -> tuple[_ClipFrame, np.ndarray]:
    """Return the frame of `clip` nearest to `time_s`, and the (2,) point there in its sequence."""
    next_index = bisect(clip, time_s, key=lambda item: item.time_s)
    neighbors = clip[max(next_index - 1, 0) : next_index + 1]
    nearest = min(neighbors, key=lambda item: abs(item.time_s - time_s))
    neighbors = [item for item in neighbors if item.sequence is nearest.sequence]
    times_s = [item.time_s for item in neighbors]
    points = np.array([item.posed_frame.point for item in neighbors])
    return nearest, np.array([np.interp(time_s, times_s, axis) for axis in points.T])


def _insert_frames(
    sequence: FrameSequence, insertions: Mapping[int, list[PosedFrame]]
) -> FrameSequence:
    posed_frames = []
    for frame_index, posed in enumerate(sequence.posed_frames):
        posed_frames += sorted([posed, *insertions.get(frame_index, [])], key=_get_time_s)
    return replace(sequence, posed_frames=posed_frames)


def _get_time_s(posed: PosedFrame) -> float:
    return posed.frame.time_s or 0


def reconcile_review(review: Review, evidence: Evidence) -> Evidence:
    """Return `evidence` with the decided defects of `review` in place of their new duplicates."""
    if not review.decisions:
        return evidence
    # The decided defects in the new sequences, before and after their decisions.
    retained = {
        rebased.defect.id: rebased
        for previous in review.list_decided_defects()
        if (rebased := _rebase_defect(previous, review.evidence, evidence))
    }
    reviewed = apply_decisions(
        replace(evidence, tracked_defects=list(retained.values())), review.decisions
    )
    ids_by_block = defaultdict(list)
    for defect_id, tracked in reviewed.items():
        if defect_id in retained or tracked.is_active:  # not one that was added and then rejected
            for block in _collect_frame_blocks(tracked, offsets=(0,)):
                ids_by_block[block].append(defect_id)

    tracked_defects, merged_ids, undecided_boxes = [], set(), review.collect_undecided_boxes()
    for new in evidence.tracked_defects:
        blocks = _collect_frame_blocks(new, offsets=(-1, 0, 1))
        candidate_ids = {defect_id for block in blocks for defect_id in ids_by_block.get(block, [])}
        matches = (
            (_compute_match_score(new, version), defect_id)
            for defect_id in candidate_ids
            for version in (retained.get(defect_id), reviewed[defect_id])
            if version and _can_merge(version, new, is_rejected=not reviewed[defect_id].is_active)
        )
        score, match_id = max(matches, default=(0, ""))
        if not score or score < _compute_mean_iou(evidence.list_observations(new), undecided_boxes):
            tracked_defects.append(new)
        elif match_id in retained and match_id not in merged_ids:
            merged_ids.add(match_id)
            tracked_defects.append(_merge_new_passes(retained[match_id], new, evidence))
    tracked_defects += [item for item in retained.values() if item.defect.id not in merged_ids]
    return replace(evidence, tracked_defects=tracked_defects)


def _collect_frame_blocks(tracked: TrackedDefect, offsets: Sequence[int]) -> set[tuple[int, int]]:
    """Return (sequence index, block index + offset) for each observation and each of `offsets`."""
    return {
        (defect_pass.sequence_index, item.frame_index // _FRAMES_PER_BLOCK + offset)
        for defect_pass in tracked.passes
        for item in defect_pass.observations
        for offset in offsets
    }


def _can_merge(previous: TrackedDefect, new: TrackedDefect, is_rejected: bool) -> bool:
    """Return whether the decision on `previous` also applies to `new`, at the same position.

    A decision on a defect does not apply to an asset, or the reverse: a pothole is often rejected
    because it is a manhole. The exception is an accepted choice between those two labels.
    """
    previous_label, new_label = previous.defect.label, new.defect.label
    if is_asset(previous_label) == is_asset(new_label):
        return True
    return not is_rejected and get_tracking_label(previous_label) == get_tracking_label(new_label)


def _rebase_defect(
    previous: TrackedDefect, previous_evidence: Evidence, evidence: Evidence
) -> TrackedDefect | None:
    """Return `previous` in the sequences of `evidence`, or None if they have none of its frames."""
    passes = []
    for previous_pass in previous.passes:
        posed_frames = previous_evidence.sequences[previous_pass.sequence_index].posed_frames
        observations = [
            (index, observation)
            for frame_index, observation in previous_pass.observations
            if (index := evidence.frame_indices.get(posed_frames[frame_index].frame.key))
        ]
        for sequence_index, group in groupby(observations, lambda item: item[0].sequence_index):
            items = [IndexedObservation(index.frame_index, item) for index, item in group]
            passes.append(Pass(sequence_index, items))
    return _remeasure_defect(previous, passes, evidence) if passes else None


def _remeasure_defect(
    previous: TrackedDefect, passes: Sequence[Pass], evidence: Evidence
) -> TrackedDefect:
    """Return the defect measured from `passes`, with the id and the photo of `previous`."""
    measured, previous_record = measure_defect(passes, evidence), previous.defect
    record = replace(measured.defect, id=previous_record.id).replace_photo(
        previous_record.photo, previous_record.frame_key, previous_record.box
    )
    return TrackedDefect(record, measured.passes)


def _merge_new_passes(
    previous: TrackedDefect, new: TrackedDefect, evidence: Evidence
) -> TrackedDefect:
    """Return `previous` with the passes of `new` that the reviewer did not see.

    A new pass also replaces a matching one if its boxes are a strict superset of that one's.
    """
    passes = list(previous.passes)
    for new_pass in new.passes:
        matching_indices = (
            index
            for index, defect_pass in enumerate(passes)
            if _compute_pass_score(new_pass, defect_pass, is_same_label=True)
        )
        if (match_index := next(matching_indices, None)) is None:
            passes.append(new_pass)
        elif _collect_rounded_boxes(passes[match_index]) < _collect_rounded_boxes(new_pass):
            passes[match_index] = new_pass
    return _remeasure_defect(previous, passes, evidence)


def _collect_rounded_boxes(defect_pass: Pass) -> set[tuple[int, ...]]:
    return {
        (index, *map(round, observation.box)) for index, observation in defect_pass.observations
    }


def _compute_match_score(new: TrackedDefect, previous: TrackedDefect) -> float:
    is_same_label = new.defect.label == previous.defect.label
    return max(
        _compute_pass_score(new_pass, previous_pass, is_same_label)
        for new_pass in new.passes
        for previous_pass in previous.passes
    )


def _compute_pass_score(new: Pass, previous: Pass, is_same_label: bool) -> float:
    """Return a positive score if two passes show the same defect, and 0 otherwise.

    They are compared by IoU in their common frames, or on the road plane if they have none.
    """
    if new.sequence_index != previous.sequence_index:
        return 0
    is_ground_match = False
    are_measured = new.is_measured and previous.is_measured
    if are_measured and new.along and new.across and previous.along and previous.across:
        if new.along.length > _MAX_LENGTH_RATIO * previous.along.length + _LENGTH_TOLERANCE_M:
            return 0
        gap_m = max(new.along.compute_gap(previous.along), new.across.compute_gap(previous.across))
        is_ground_match = gap_m < _MAX_GROUND_GAP_M
    boxes_by_frame = defaultdict(list)
    for frame_index, observation in previous.observations:
        boxes_by_frame[frame_index].append(observation.box)
    if not any(item.frame_index in boxes_by_frame for item in new.observations):
        return _GROUND_MATCH_SCORE if is_ground_match and is_same_label else 0
    iou = _compute_mean_iou(new.observations, boxes_by_frame)
    return iou if iou > (_MIN_SAME_LABEL_IOU if is_same_label else _MIN_OTHER_LABEL_IOU) else 0


def _compute_mean_iou[Key](
    observations: Iterable[tuple[Key, Observation]], boxes_by_frame: Mapping[Key, list[Box]]
) -> float:
    """Return the mean of each observation's best IoU, over the frames in `boxes_by_frame`."""
    ious = [
        box_iou(np.array([observation.box]), np.array(boxes_by_frame[key])).max()
        for key, observation in observations
        if key in boxes_by_frame
    ]
    return float(np.mean(ious)) if ious else 0
