"""Assembly is a pure function, and records are immutable."""

from copy import deepcopy
from dataclasses import FrozenInstanceError, replace

import pytest

from roadscope.geometry.camera import ParameterOrigin
from roadscope.labels import DAMAGE_LABELS, POTHOLE
from roadscope.simulation.ground_truth import create_damaged_drive, simulate_recording
from roadscope.surveying.assembly import assemble_survey
from roadscope.surveying.condition.rating import SegmentRater
from roadscope.surveying.schema.evidence import encode_evidence
from roadscope.surveying.structures.decisions import Decision, Review, Verdict
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.options import Rating
from roadscope.surveying.tracking.tracked_defects import measure_defect


def assemble_with_defaults(recordings, **options):
    return assemble_survey(recordings, rating=Rating(), model_classes=DAMAGE_LABELS, **options)


def create_decision(record, verdict, **changes):
    fields = {"source": record.source, "time_s": record.time_s, "label": record.label} | changes
    return Decision(verdict=verdict, defect_id=record.id, **fields)


@pytest.fixture(scope="module")
def recording():
    """A recording in which each observation has the crop key `<time_s>/<label>`."""
    recording = simulate_recording(create_damaged_drive(130, seed=3, gap_m=6))
    frames = [
        replace(
            frame,
            observations=[
                replace(observation, crop_key=f"{frame.time_s}/{observation.label}")
                for observation in frame.observations
            ],
        )
        for frame in recording.frames
    ]
    return replace(recording, frames=frames)


@pytest.fixture(scope="module")
def assembly(recording):
    return assemble_with_defaults([recording])


@pytest.fixture
def review(assembly):
    first, second, third, *_ = assembly.survey.defects
    decisions = [
        create_decision(first, Verdict.REJECTED),
        create_decision(second, Verdict.ACCEPTED),
        create_decision(
            third, Verdict.ACCEPTED, label=POTHOLE, box=third.box, photo="photos/a.jpg"
        ),
    ]
    return Review(decisions, assembly.review.evidence)


def test_assembling_twice_gives_equal_results(recording, assembly, review):
    options = {
        "diagnostics": Diagnostics(notes=["from ingest"]),
        "review": review,
        "previous_records": assembly.survey.defects,
    }
    # With every second frame missing, the reviewed frames have to be restored.
    recordings = [replace(recording, frames=recording.frames[::2])]
    first = assemble_with_defaults(recordings, **options)
    second = assemble_with_defaults(recordings, **options)
    assert len(first.survey.defects) == len(assembly.survey.defects) - 1
    assert first.survey == second.survey
    assert first.crop_keys == second.crop_keys
    assert first.review.decisions == second.review.decisions == review.decisions
    assert encode_evidence(first.review.evidence) == encode_evidence(second.review.evidence)


def test_assembly_does_not_modify_its_arguments(recording, review):
    estimated, assumed = (
        replace(recording.camera, origins={"pitch_deg": origin})
        for origin in (ParameterOrigin.ESTIMATED, ParameterOrigin.ASSUMED)
    )
    recordings = [
        replace(recording, camera=estimated),
        replace(recording, camera=replace(assumed, pitch_deg=0), frames=[]),
    ]
    expected_recordings, expected_evidence = deepcopy(recordings), encode_evidence(review.evidence)
    diagnostics = Diagnostics()
    result = assemble_with_defaults(recordings, diagnostics=diagnostics, review=review)
    assert result.survey.remarks.frames_used == len(recording.frames)
    assert diagnostics == Diagnostics()
    assert recordings == expected_recordings
    assert encode_evidence(review.evidence) == expected_evidence


def test_photo_is_a_path_and_crop_key_is_returned_separately(assembly):
    records = assembly.survey.defects
    assert [record.photo for record in records] == [f"photos/{record.id}.jpg" for record in records]
    assert assembly.crop_keys == {item.photo: f"{item.time_s}/{item.label}" for item in records}
    assert assembly.photo_paths == {record.photo for record in records}


def test_decisions_on_a_missing_source_are_orphaned(recording, review):
    frames = [replace(frame, source="other.mp4") for frame in recording.frames]
    result = assemble_with_defaults([replace(recording, frames=frames)], review=review)
    assert result.orphaned_decisions == set(review.decisions)
    assert result.review.decisions == []


def test_rename_sources_leaves_the_original_review_unchanged(review):
    def collect_sources(review):
        evidence = review.evidence
        return {
            *(decision.source for decision in review.decisions),
            *(tracked.defect.source for tracked in evidence.tracked_defects),
            *(posed.frame.source for item in evidence.sequences for posed in item.posed_frames),
        }

    renamed = review.rename_sources({"drive.mp4": "moved.mp4"})
    assert collect_sources(renamed) == {"moved.mp4"}
    assert collect_sources(review) == {"drive.mp4"}


def test_rater_returns_a_located_copy(assembly):
    evidence, expected = assembly.review.evidence, assembly.survey.defects[0]
    unlocated = measure_defect(evidence.tracked_defects[0].passes, evidence)
    located = SegmentRater(evidence, assembly.survey, DAMAGE_LABELS).locate_defect(unlocated)
    assert unlocated.defect.segment_id is None
    assert located.defect.segment_id == assembly.survey.segments[0].id
    assert located.defect.chainage_m == expected.chainage_m


@pytest.mark.parametrize("layer", ["defects", "segments"])
def test_records_are_immutable(assembly, layer):
    with pytest.raises(FrozenInstanceError):
        getattr(assembly.survey, layer)[0].id = "other"
