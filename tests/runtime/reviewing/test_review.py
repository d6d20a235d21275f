"""Review decisions: their effect on a survey, their persistence, and the labels that they yield."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from pyogrio import raw

import roadscope
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.reviewed_frames import read_reviewed_frames
from roadscope.reviewing.server import serve_review
from roadscope.reviewing.session import ReviewSession
from roadscope.simulation.ground_truth import compare_to_ground_truth
from roadscope.surveying.storage.store import read_survey_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.simulated_surveys import LENS_PRIORS, GroundTruthModel, read_csv, run_survey


class NoPotholeModel(GroundTruthModel):
    def get_detections(self, time_s):
        return [d for d in super().get_detections(time_s) if d.label != "pothole"]


class OffsetBoxModel(GroundTruthModel):
    def get_detections(self, time_s):
        detections = super().get_detections(time_s)
        return [replace(d, box=(d.box[0] - 3, *d.box[1:]), score=0.6) for d in detections]


def get_frame_key(defect):
    return defect.source, defect.time_s


def select_potholes(defects):
    return [defect for defect in defects if defect.label == "pothole"]


def dump_database(path):
    with closing(sqlite3.connect(path)) as db:
        return list(db.iterdump())


def run_survey_with_model(simulated_drive, output_directory, model, camera=LENS_PRIORS):
    return roadscope.survey(
        simulated_drive.video, output_directory, gps=simulated_drive.gpx, camera=camera, model=model
    )


@pytest.mark.slow
def test_rejection_equals_missed_detection_and_undo_restores_survey(
    survey_directory, simulated_drive, tmp_path
):
    original = read_survey_file(survey_directory).survey
    model = NoPotholeModel(simulated_drive.drive)
    expected = run_survey_with_model(simulated_drive, tmp_path / "no-potholes", model)
    potholes = select_potholes(original.defects)
    assert potholes
    with closing(ReviewSession(survey_directory)) as session:
        for defect in potholes:
            session.record_decision(get_frame_key(defect), "rejected", defect.id)
    reviewed = read_survey_file(survey_directory).survey
    assert reviewed.segments == expected.segments
    assert reviewed.segments != original.segments
    assert reviewed.defects == expected.defects
    with closing(ReviewSession(survey_directory)) as session:  # undo works in a new session
        for _ in potholes:
            session.undo_last_step()
    restored = read_survey_file(survey_directory).survey
    assert restored.segments == original.segments
    assert sorted(restored.defects, key=repr) == sorted(original.defects, key=repr)


@pytest.mark.slow
def test_drawn_box_is_measured_located_and_spatially_indexed(simulated_drive, tmp_path):
    reference, _ = run_survey(simulated_drive, simulated_drive.video, tmp_path / "reference")
    potholes = select_potholes(reference.defects)
    run_survey_with_model(simulated_drive, tmp_path, NoPotholeModel(simulated_drive.drive))
    with closing(ReviewSession(tmp_path)) as session:
        for defect in potholes:
            session.record_decision(get_frame_key(defect), "accepted", None, "pothole", defect.box)
    result = read_survey_file(tmp_path).survey
    accuracy = compare_to_ground_truth(result.defects, simulated_drive.drive.road, tolerance_m=1)
    assert accuracy.unique_fraction == 1
    assert accuracy.spurious_count == 0
    assert sum(segment.potholes for segment in result.segments) == len(potholes)
    added = result.defects[-1]
    assert added.review == "added"
    assert (tmp_path / added.photo).exists()
    assert added.area_m2 == pytest.approx(potholes[-1].area_m2, rel=0.2)
    bounds = (added.lon - 1e-6, added.lat - 1e-6, added.lon + 1e-6, added.lat + 1e-6)
    _, _, _, columns = raw.read(tmp_path / "survey.gpkg", layer="defects", bbox=bounds)
    assert columns[0].tolist() == [added.id]


@pytest.mark.slow
@pytest.mark.parametrize("model_type", [GroundTruthModel, OffsetBoxModel, NoPotholeModel])
def test_decisions_persist_across_rerun_with_other_model_and_frames(
    survey_directory, simulated_drive, model_type
):
    defects = read_survey_file(survey_directory).survey.defects
    potholes = select_potholes(defects)
    accepted = potholes[0]
    rejected, relabeled = [d for d in defects if d.label != "pothole"][:2]
    with closing(ReviewSession(survey_directory)) as session:
        session.record_decision(get_frame_key(accepted), "accepted", accepted.id)
        session.record_decision(get_frame_key(rejected), "rejected", rejected.id)
        session.record_decision(get_frame_key(relabeled), "accepted", relabeled.id, "pothole")
    model = model_type(simulated_drive.drive)
    model.sha256 = "another"
    camera = LENS_PRIORS | {"height_m": 1.5, "pitch_deg": 10.6}
    rerun = run_survey_with_model(simulated_drive, survey_directory, model, camera)
    assert {d.id: (d.label, d.review) for d in rerun.defects if d.review} == {
        accepted.id: ("pothole", "accepted"),
        relabeled.id: ("pothole", "corrected"),
    }
    missed_count = len(potholes) - 1 if model_type is NoPotholeModel else 0
    assert len(rerun.defects) == len(defects) - 1 - missed_count
    assert all((survey_directory / d.photo).exists() for d in rerun.defects)


@pytest.mark.slow
def test_rejected_drawn_box_suppresses_no_detection_on_rerun(survey_directory, simulated_drive):
    defects = read_survey_file(survey_directory).survey.defects
    defect, frame_key = defects[0], get_frame_key(defects[0])
    with closing(ReviewSession(survey_directory)) as session:
        change = session.record_decision(frame_key, "accepted", None, defect.label, defect.box)
        (duplicate_id,) = change.tracked_defects
        session.record_decision(frame_key, "rejected", duplicate_id)
    rerun, _ = run_survey(simulated_drive, simulated_drive.video, survey_directory)
    assert rerun.defects == defects


@pytest.mark.slow
def test_decisions_do_not_apply_to_other_recording_with_same_name(tmp_path, simulated_drive):
    output_directory = tmp_path / "out"
    video_path = shutil.copy(simulated_drive.clips[0], tmp_path / "x.mp4")
    defect = run_survey(simulated_drive, video_path, output_directory)[0].defects[0]
    with closing(ReviewSession(output_directory)) as session:
        session.record_decision(get_frame_key(defect), "accepted", defect.id)
    expected_backup = dump_database(output_directory / "survey.gpkg")
    shutil.copy(simulated_drive.clips[1], video_path)
    rerun, _ = run_survey(
        simulated_drive, video_path, output_directory, clip_starts_s=[5], replace=True
    )
    assert not any(defect.review for defect in rerun.defects)
    assert list(map(dump_database, output_directory.glob("survey-before-*"))) == [expected_backup]


@pytest.mark.slow
def test_decision_is_rolled_back_when_database_is_locked(survey_directory):
    defect = read_survey_file(survey_directory).survey.defects[0]
    with (
        closing(ReviewSession(survey_directory)) as session,
        closing(sqlite3.connect(survey_directory / "survey.gpkg")) as gis_db,
    ):
        session._editor._db.execute("PRAGMA busy_timeout = 10")
        gis_db.execute("BEGIN EXCLUSIVE")
        with pytest.raises(roadscope.RoadscopeError, match="cannot be written"):
            session.record_decision(get_frame_key(defect), "rejected", defect.id)
        assert defect in session.create_snapshot().survey.defects
        assert not session.state.decisions


@pytest.mark.slow
def test_labels_hold_only_fully_decided_frames_in_disjoint_splits(
    survey_directory, simulated_drive, tmp_path
):
    drive = simulated_drive.drive
    with closing(ReviewSession(survey_directory)) as session:
        state = session.state
        multi_box_key = next(k for k in state.frame_keys if len(state.list_observations(k)) > 1)
        rejected = state.list_observations(multi_box_key)[0][0].defect
        session.record_decision(multi_box_key, "rejected", rejected.id)
        with pytest.raises(roadscope.RoadscopeError, match="No frame"):
            read_reviewed_frames(survey_directory)
        for frame_key in state.frame_keys[::3]:
            session.record_decision(frame_key, "checked")
    frames = read_reviewed_frames(survey_directory).frames
    stations_m = {
        split: [drive.get_pose(frame.key[1])[2] for frame in frames if frame.split == split]
        for split in ("train", "val")
    }
    assert min(stations_m["val"]) - max(stations_m["train"]) > 24
    assert rejected.label in [d.label for d in drive.get_true_detections(multi_box_key[1])]
    assert rejected.label not in dict(next(f for f in frames if f.key == multi_box_key).boxes)
    expected_frames = {frame.name: frame for frame in frames if frame.split}
    for label_format in ("coco", "yolo", "voc"):
        roadscope.export_labels(survey_directory, tmp_path / label_format, format=label_format)
        samples = load_dataset(tmp_path / label_format).samples
        assert len(samples) == len(expected_frames)
        for sample in samples:
            frame = expected_frames[sample.path.stem]
            assert sample.split == frame.split
            assert sample.size == (640, 360)
            expected_boxes = [(label, pytest.approx(box, abs=0.6)) for label, box in frame.boxes]
            assert [(a.label, a.box) for a in sample.annotations] == expected_boxes


def test_format_1_survey_keeps_every_value_and_accepts_decisions(tmp_path):
    released_path = RELEASED_DIRECTORY / "survey-1.gpkg"
    shutil.copyfile(released_path, tmp_path / "survey.gpkg")
    with serve_review(tmp_path):
        pass
    for layer in ("defects", "segments"):
        layer_info, _, _, columns = raw.read(released_path, layer=layer)
        rows = read_csv(tmp_path / f"{layer}.csv")
        for name, values in zip(layer_info["fields"], columns, strict=True):
            expected = [str(value).replace("nan", "").replace("None", "") for value in values]
            assert [row[name] for row in rows] == expected
    original = read_survey_file(tmp_path).survey
    pothole = select_potholes(original.defects)[0]
    with closing(ReviewSession(tmp_path)) as session:
        (segment,) = session.record_decision(
            get_frame_key(pothole), "rejected", pothole.id
        ).segments
    original_segment = next(s for s in original.segments if s.id == segment.id)
    assert segment.potholes == original_segment.potholes - 1
    assert segment.cracked_pct == pytest.approx(original_segment.cracked_pct, rel=0.15)


def test_reviewed_format_2_survey_keeps_every_decision_and_supports_undo(tmp_path):
    released_path = RELEASED_DIRECTORY / "survey-2.gpkg"
    shutil.copyfile(released_path, tmp_path / "survey.gpkg")
    layer_info, _, _, columns = raw.read(released_path, layer="defects")
    expected = dict(zip(layer_info["fields"], columns, strict=True))
    with closing(ReviewSession(tmp_path)) as session:
        defects = {defect.id: defect for defect in session.create_snapshot().survey.defects}
        for name in ("label", "review", "lat", "length_m"):
            assert [getattr(defects[key], name) for key in expected["id"]] == list(expected[name])
        assert {"accepted", "corrected", "added"} <= {*expected["review"]}
        for _ in range(4):
            session.undo_last_step()
    restored_defects = read_survey_file(tmp_path).survey.defects
    assert len(restored_defects) == len(defects)
    assert not any(defect.review for defect in restored_defects)
