"""Building a survey from the detections in its recordings.

No function here modifies its arguments. No image is decoded, except for photos whose camera
geometry is unknown, which are compared by feature matching.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby

import shapely

from roadscope.geometry.local_projection import LocalProjection
from roadscope.labels import DAMAGE_LABELS
from roadscope.roads.reader import RoadFile
from roadscope.surveying.condition.rating import SegmentRater
from roadscope.surveying.condition.segment_builder import build_segments
from roadscope.surveying.corrections.apply import apply_decisions
from roadscope.surveying.corrections.reconcile import reconcile_review, restore_frames
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.structures.decisions import Decision, Review, group_by_defect
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.evidence import Evidence, TrackedDefect
from roadscope.surveying.structures.observations import Recording
from roadscope.surveying.structures.options import Rating
from roadscope.surveying.structures.records import Defect, Survey, TrackLine, split_records
from roadscope.surveying.structures.sequences import FrameSequence
from roadscope.surveying.tracking.defect_ids import assign_defect_ids
from roadscope.surveying.tracking.sequence_builder import (
    build_sequences,
    choose_origin,
    share_camera_estimates,
)
from roadscope.surveying.tracking.tracked_defects import track_defects

_MAX_UNREPORTED_OFF_ROAD_M = 30
_TRACK_TOLERANCE_M = 0.1


@dataclass(frozen=True)
class Assembly:
    """A rated survey, and the data that is needed to store it."""

    survey: Survey
    review: Review  # the decisions that still apply, with the new evidence
    orphaned_decisions: set[Decision]  # those that no longer apply to any defect or frame
    crop_keys: dict[str, str]  # the cache key of each photo that is to be written, by its path

    @property
    def photo_paths(self) -> set[str]:
        """The photos that the evidence or a decision refers to."""
        photos = [tracked.defect.photo for tracked in self.review.evidence.tracked_defects]
        photos += [decision.photo for decision in self.review.decisions]
        return set(filter(None, photos))


def assemble_survey(
    recordings: Sequence[Recording],
    *,
    rating: Rating,
    model_classes: Sequence[str],
    roads: RoadFile | None = None,
    diagnostics: Diagnostics | None = None,
    review: Review | None = None,
    previous_records: Sequence[Defect] = (),
) -> Assembly:
    """Track the detections in `recordings`, apply `review`, and rate the road segments.

    `model_classes` are the classes that the model can detect. Without `roads`, segments follow the
    track. `review` and `previous_records` come from a previous run, whose decisions and defect ids
    are preserved. The survey's `remarks` are a copy of `diagnostics` with this stage's additions.
    """
    review, diagnostics = review or Review(), deepcopy(diagnostics or Diagnostics())
    recordings = share_camera_estimates(recordings)
    evidence = _build_evidence(recordings, review, diagnostics)

    projection = evidence.projection
    centerlines = roads.project_roads(projection) if roads and projection else None
    segmentation = build_segments(evidence.sequences, centerlines, rating, projection)
    evidence = replace(
        evidence,
        matched_intervals=segmentation.matched_intervals,
        observed_area_m2=segmentation.observed_area_m2,
    )
    if roads:
        diagnostics.notes += _format_road_notes(roads, bool(projection), segmentation.off_road_m)
    missing_classes = [label for label in DAMAGE_LABELS if label not in model_classes]
    if missing_classes and segmentation.segments:
        diagnostics.notes.append(
            f"No road is rated, as the model lacks: {', '.join(missing_classes)}."
        )
    unrated_survey = Survey(
        segments=segmentation.segments,
        track=[
            line
            for sequence in evidence.sequences
            if sequence.is_located and projection
            for line in _build_track_lines(sequence, projection)
        ],
        cameras={item.frames[0].source: item.camera for item in recordings if item.frames},
        rating=rating,
        remarks=diagnostics,
    )

    orphaned_decisions = review.find_orphaned_decisions(evidence)
    decisions = [decision for decision in review.decisions if decision not in orphaned_decisions]
    rater = SegmentRater(evidence, unrated_survey, model_classes)
    tracked_defects, crop_keys = _assign_ids_and_photos(evidence, previous_records, decisions)
    evidence = replace(evidence, tracked_defects=list(map(rater.locate_defect, tracked_defects)))
    new_review = Review(decisions, evidence)
    survey = _rate_survey(unrated_survey, new_review, rater)
    return Assembly(survey, new_review, orphaned_decisions, crop_keys)


def _build_evidence(
    recordings: Sequence[Recording], review: Review, diagnostics: Diagnostics
) -> Evidence:
    """Return the sequences and tracked defects, and add their counts to `diagnostics`."""
    evidence = Evidence(origin_lat_lon=choose_origin(recordings))
    sequences = build_sequences(recordings, evidence.projection)
    _count_frames(sequences, diagnostics)
    evidence = replace(evidence, sequences=restore_frames(sequences, review.collect_frame_keys()))
    tracked_defects, drop_counts = track_defects(evidence)
    diagnostics.sightings_dropped.update(drop_counts)
    return reconcile_review(review, replace(evidence, tracked_defects=tracked_defects))


def _count_frames(sequences: Sequence[FrameSequence], diagnostics: Diagnostics) -> None:
    for sequence in sequences:
        reasons = (posed.frame.rejection_reason for posed in sequence.posed_frames)
        rejection_counts = Counter(filter(None, reasons))
        used_count = len(sequence.posed_frames) - rejection_counts.total()
        diagnostics.frames_rejected.update(rejection_counts)
        diagnostics.frames_used += used_count
        diagnostics.frames_unlocated += 0 if sequence.is_located else used_count


def _assign_ids_and_photos(
    evidence: Evidence, previous_records: Sequence[Defect], decisions: Sequence[Decision]
) -> tuple[list[TrackedDefect], dict[str, str]]:
    """Return the tracked defects with final ids and photo paths, and the crop keys by path.

    A record that already has a photo was retained from the review, and is returned unchanged.
    """
    tracked_defects, crop_keys = list(evidence.tracked_defects), {}
    new_records = {
        index: tracked.defect
        for index, tracked in enumerate(tracked_defects)
        if tracked.defect.photo is None
    }
    defect_ids = assign_defect_ids(
        list(new_records.values()), previous_records, reserved_ids=group_by_defect(decisions)
    )
    for index, defect_id in zip(new_records, defect_ids, strict=True):
        tracked, photo = tracked_defects[index], None
        if crop_key := evidence.find_crop_key(tracked):
            photo = SurveyPaths.get_crop_reference(defect_id)
            crop_keys[photo] = crop_key
        defect = replace(tracked.defect, id=defect_id, photo=photo)
        tracked_defects[index] = TrackedDefect(defect, tracked.passes)
    return tracked_defects, crop_keys


def _rate_survey(survey: Survey, review: Review, rater: SegmentRater) -> Survey:
    """Return `survey` with the records that remain after `review`, and with rated segments."""
    records = []
    for tracked in apply_decisions(review.evidence, review.decisions).values():
        if tracked.is_active:
            # A decision can change a defect's extent, and therefore its chainage.
            located = rater.locate_defect(tracked) if tracked.defect.review else tracked
            rater.add_defect(located)
            records.append(located.defect)
    defects, assets = split_records(records)
    segments = [rater.rate_segment(segment.id) for segment in survey.segments]
    return replace(survey, defects=defects, segments=segments, assets=assets)


def _format_road_notes(roads: RoadFile, has_positions: bool, off_road_m: float) -> Iterator[str]:
    if invalid_count := roads.count_invalid_lines():
        yield f"Roads skipped for having no valid line: {invalid_count:,}."
    if not has_positions:
        yield "The roads were not used, since no frame has a position."
    elif off_road_m > _MAX_UNREPORTED_OFF_ROAD_M:
        yield (
            f"{off_road_m:,.0f} m of the drive lie on none of the given roads. Defects "
            "there are listed, but in no segment."
        )


def _build_track_lines(sequence: FrameSequence, projection: LocalProjection) -> Iterator[TrackLine]:
    """Yield a line for each clip of a video sequence, or one line for a sequence of photos."""
    groups = groupby(sequence.posed_frames, lambda posed: sequence.is_video and posed.frame.source)
    for _, group in groups:
        posed_frames = list(group)
        if len(posed_frames) > 1:
            line = shapely.LineString([posed.point for posed in posed_frames])
            yield TrackLine(
                source=posed_frames[0].frame.source,
                from_s=posed_frames[0].frame.time_s,
                to_s=posed_frames[-1].frame.time_s,
                length_m=round(line.length, 1),
                geometry=shapely.transform(line.simplify(_TRACK_TOLERANCE_M), projection.unproject),
            )
