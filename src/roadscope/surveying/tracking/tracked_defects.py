"""Tracking observations into defects, and measuring a defect again from its observations."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from roadscope.labels import is_event
from roadscope.surveying.structures.diagnostics import SINGLE_OBSERVATION_REASON
from roadscope.surveying.structures.evidence import (
    Evidence,
    IndexedObservation,
    Pass,
    TrackedDefect,
)
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.defect_builder import (
    build_defect,
    build_event,
    select_primary_tracklet,
)
from roadscope.surveying.tracking.events import track_events
from roadscope.surveying.tracking.feature_matching import match_photos
from roadscope.surveying.tracking.gps_gaps import drop_duplicates_at_gaps
from roadscope.surveying.tracking.ground_projection import project_detection, project_sequence
from roadscope.surveying.tracking.pass_merging import merge_passes
from roadscope.surveying.tracking.tracklets import Tracklet, build_tracklets


def track_defects(evidence: Evidence) -> tuple[list[TrackedDefect], Counter[str]]:
    """Return the defects and events in `evidence.sequences`, and the number dropped, by reason."""
    tracklets_by_sequence, drop_counts = [], Counter[str]()
    for sequence in evidence.sequences:
        tracklets, sequence_drop_counts = _track_sequence(sequence)
        tracklets_by_sequence.append(tracklets)
        drop_counts.update(sequence_drop_counts)
    tracklets = drop_duplicates_at_gaps(evidence.sequences, tracklets_by_sequence)
    sequence_indices = {sequence: index for index, sequence in enumerate(evidence.sequences)}
    tracked_defects = [
        _combine_tracklets(group, [sequence_indices[item.sequence] for item in group], evidence)
        for group in merge_passes(tracklets)
    ]
    for sequence_index, sequence in enumerate(evidence.sequences):
        events, unconfirmed_count = track_events(sequence)
        tracked_defects += [_create_event(sequence_index, event, evidence) for event in events]
        if unconfirmed_count:
            drop_counts[SINGLE_OBSERVATION_REASON] += unconfirmed_count
    return tracked_defects, drop_counts


def _track_sequence(sequence: FrameSequence) -> tuple[list[Tracklet], Counter[str]]:
    detections, drop_counts = project_sequence(sequence)
    has_geometry = sequence.has_bearings and sequence.is_measurable(sequence.posed_frames[0])
    if not (sequence.is_video or has_geometry):
        return match_photos(sequence, detections), drop_counts
    tracklets, unconfirmed_count = build_tracklets(sequence, detections)
    if unconfirmed_count:
        drop_counts[SINGLE_OBSERVATION_REASON] += unconfirmed_count
    return sorted(tracklets, key=lambda tracklet: tracklet.along.start), drop_counts


def measure_defect(passes: Sequence[Pass], evidence: Evidence) -> TrackedDefect:
    """Project the observations of `passes` again, and return a new record without a photo.

    If a reviewer drew a box that contains the complete defect, only that box is measured.
    """
    first_pass = passes[0]
    label = first_pass.observations[0].observation.label
    if is_event(label) or evidence.sequences[first_pass.sequence_index].is_fixed:
        return _create_event(first_pass.sequence_index, first_pass.observations, evidence)
    tracklets = [_project_pass(defect_pass, evidence) for defect_pass in passes]
    for index, tracklet in reversed(list(enumerate(tracklets))):
        drawn_detections = [
            detection
            for detection in tracklet.detections
            if detection.observation.is_drawn and detection.is_in_range and detection.is_complete
        ]
        if drawn_detections:
            drawn_tracklet = Tracklet(tracklet.sequence, drawn_detections)
            return _measure_drawn_defect(drawn_tracklet, index, passes, tracklets, evidence)
    return _combine_tracklets(tracklets, [item.sequence_index for item in passes], evidence)


def _measure_drawn_defect(
    drawn_tracklet: Tracklet,
    drawn_index: int,
    passes: Sequence[Pass],
    tracklets: Sequence[Tracklet],
    evidence: Evidence,
) -> TrackedDefect:
    """Return the defect that `drawn_tracklet`, a part of `tracklets[drawn_index]`, measures."""
    along, across = drawn_tracklet.along, drawn_tracklet.across
    primary_pass = replace(
        passes[drawn_index], along=along, across=across, is_measured=drawn_tracklet.is_measured
    )
    # Each other pass keeps its position, which has its own GPS error, but takes the drawn size.
    other_passes = [
        replace(
            defect_pass,
            along=tracklet.along.resize_to(along.length),
            across=tracklet.across.resize_to(across.length),
            is_measured=tracklet.is_measured,
        )
        for index, (defect_pass, tracklet) in enumerate(zip(passes, tracklets, strict=True))
        if index != drawn_index
    ]
    defect = build_defect([drawn_tracklet], evidence.projection)
    return TrackedDefect(defect, [primary_pass, *other_passes])


def _project_pass(defect_pass: Pass, evidence: Evidence) -> Tracklet:
    sequence = evidence.sequences[defect_pass.sequence_index]
    return Tracklet(
        sequence, [project_detection(sequence, *item) for item in defect_pass.observations]
    )


def _combine_tracklets(
    tracklets: Sequence[Tracklet], sequence_indices: Sequence[int], evidence: Evidence
) -> TrackedDefect:
    """Return the defect that has a pass for each tracklet, in the sequence at the same index."""
    primary = select_primary_tracklet(tracklets)
    passes: list[Pass] = []
    for tracklet, sequence_index in zip(tracklets, sequence_indices, strict=True):
        observations = [
            IndexedObservation(detection.frame_index, detection.observation)
            for detection in tracklet.detections
        ]
        defect_pass = Pass(
            sequence_index, observations, tracklet.along, tracklet.across, tracklet.is_measured
        )
        passes.insert(0 if tracklet is primary else len(passes), defect_pass)
    return TrackedDefect(build_defect(tracklets, evidence.projection), passes)


def _create_event(
    sequence_index: int, observations: list[IndexedObservation], evidence: Evidence
) -> TrackedDefect:
    record = build_event(evidence.sequences[sequence_index], observations, evidence.projection)
    return TrackedDefect(record, [Pass(sequence_index, observations)])
