"""Assets in a review, in its exported labels, and in surveys of formats that had none."""

import shutil
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from pyogrio import raw

import roadscope
from roadscope.datasets.loader import load_dataset
from roadscope.reviewing.server import serve_review
from roadscope.reviewing.session import ReviewSession
from roadscope.surveying.storage.geopackage import open_for_editing
from roadscope.surveying.storage.store import has_gis_edits, read_survey_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.simulated_surveys import (
    create_asset_model,
    read_csv,
    run_survey,
    run_survey_with_assets,
)


def record_decision(survey_directory, record, verdict, label=None):
    with closing(ReviewSession(survey_directory)) as session:
        session.record_decision((record.source, record.time_s), verdict, record.id, label)


def read_layer_ids(survey_directory, layer, **options):
    return set(raw.read(survey_directory / "survey.gpkg", layer=layer, **options)[3][0])


def count_potholes(result):
    return sum(segment.potholes for segment in result.segments)


def find_pothole(result):
    return next(defect for defect in result.defects if defect.label == "pothole")


def copy_released_survey(version, directory):
    shutil.copyfile(RELEASED_DIRECTORY / f"survey-{version}.gpkg", directory / "survey.gpkg")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("label", "old_layer", "new_layer", "pothole_change"),
    [("manhole", "defects", "assets", -1), ("pothole", "assets", "defects", 1)],
)
def test_relabeled_record_moves_between_layers_across_rerun_and_undo(
    asset_survey_directory, simulated_drive, label, old_layer, new_layer, pothole_change
):
    original = read_survey_file(asset_survey_directory).survey
    record = find_pothole(original) if label == "manhole" else original.assets[0]
    expected_ids = {
        old_layer: read_layer_ids(asset_survey_directory, old_layer) - {record.id},
        new_layer: read_layer_ids(asset_survey_directory, new_layer) | {record.id},
    }
    record_decision(asset_survey_directory, record, "accepted", label)
    for _ in ("after the decision", "after a rerun"):
        assert {
            name: read_layer_ids(asset_survey_directory, name) for name in expected_ids
        } == expected_ids
        pothole_count = count_potholes(read_survey_file(asset_survey_directory).survey)
        assert pothole_count == count_potholes(original) + pothole_change
        run_survey_with_assets(simulated_drive, asset_survey_directory)
    with closing(ReviewSession(asset_survey_directory)) as session:
        session.undo_last_step()
    assert record.id in read_layer_ids(asset_survey_directory, old_layer)
    assert record.id not in read_layer_ids(asset_survey_directory, new_layer)
    assert read_survey_file(asset_survey_directory).survey.segments == original.segments


@pytest.mark.slow
def test_rejected_asset_stays_unlisted_and_is_not_counted_as_rejected_defect(
    asset_survey_directory, simulated_drive
):
    assets = read_survey_file(asset_survey_directory).survey.assets
    record_decision(asset_survey_directory, assets[0], "rejected")
    assert run_survey_with_assets(simulated_drive, asset_survey_directory).assets == assets[1:]
    assert "nobody has checked them" in (asset_survey_directory / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(("verdict", "is_manhole"), [("rejected", True), ("accepted", False)])
def test_new_model_reports_manhole_only_where_pothole_was_rejected(
    survey_directory, simulated_drive, verdict, is_manhole
):
    pothole = find_pothole(read_survey_file(survey_directory).survey)
    record_decision(survey_directory, pothole, verdict)
    model = create_asset_model(simulated_drive.drive)
    true_pothole = find_pothole(simulated_drive.drive.road)
    model.drive.road.defects[:] = [replace(true_pothole, label="manhole")]
    result = run_survey_with_assets(simulated_drive, survey_directory, model)
    assert len(result.assets) == (1 if is_manhole else 0)
    assert len(result.defects) == (0 if is_manhole else 1)


@pytest.mark.slow
def test_undecided_asset_is_labeled_and_excludes_no_frame(asset_survey_directory, tmp_path):
    original = read_survey_file(asset_survey_directory).survey
    with closing(ReviewSession(asset_survey_directory)) as session:
        decided_frames = set()
        for frame in session.state.frame_keys:
            for tracked, _ in session.state.list_observations(frame):
                if tracked.defect in original.defects or tracked.defect.review:
                    session.record_decision(frame, "accepted", tracked.defect.id)
                    decided_frames.add(frame)
    dataset = load_dataset(asset_survey_directory)
    excluded_counts = dataset.diagnostics.counts
    assert list(excluded_counts) == ["frame skipped: it overlaps the road of the val split"]
    assert len(dataset.samples) + excluded_counts.total() == len(decided_frames)

    def list_ignore_flags(samples):
        return [a.crowd for s in samples for a in s.annotations if a.label == "manhole"]

    assert set(list_ignore_flags(dataset.get_split("train"))) == {False}  # a training target
    assert set(list_ignore_flags(dataset.get_split("val"))) == {True}  # not scored
    roadscope.export_labels(asset_survey_directory, tmp_path / "labels", format="yolo")
    exported = load_dataset(tmp_path / "labels").samples
    assert len(list_ignore_flags(exported)) == len(list_ignore_flags(dataset.samples))


@pytest.mark.parametrize("version", [1, 2])
def test_released_survey_gains_an_assets_layer_that_gdal_reads(tmp_path, version):
    copy_released_survey(version, tmp_path)
    original = read_survey_file(tmp_path).survey
    assert original.assets == []
    pothole = find_pothole(original)
    record_decision(tmp_path, pothole, "accepted", "manhole")
    with serve_review(tmp_path):
        pass
    (asset,) = read_survey_file(tmp_path).survey.assets
    bounds = (asset.lon - 1e-6, asset.lat - 1e-6, asset.lon + 1e-6, asset.lat + 1e-6)
    assert read_layer_ids(tmp_path, "assets", bbox=bounds) == {pothole.id}
    assert read_layer_ids(tmp_path, "defects") == {d.id for d in original.defects} - {pothole.id}
    assert [row["id"] for row in read_csv(tmp_path / "assets.csv")] == [pothole.id]
    assert "assets" in raw.read(tmp_path / "survey.gpkg", layer="layer_styles")[3][2]
    assert not has_gis_edits(tmp_path)


def test_manhole_stored_as_defect_in_format_1_becomes_an_asset(tmp_path):
    copy_released_survey(1, tmp_path)
    pothole = find_pothole(read_survey_file(tmp_path).survey)
    with closing(open_for_editing(tmp_path / "survey.gpkg")) as db, db:
        db.execute("UPDATE defects SET label = 'manhole' WHERE id = ?", (pothole.id,))
    assert [asset.id for asset in read_survey_file(tmp_path).survey.assets] == [pothole.id]
    ReviewSession(tmp_path).close()
    assert read_layer_ids(tmp_path, "assets") == {pothole.id}
    assert pothole.id not in read_layer_ids(tmp_path, "defects")


@pytest.mark.slow
def test_users_assets_csv_beside_released_survey_is_not_overwritten(tmp_path, simulated_drive):
    copy_released_survey(2, tmp_path)
    (tmp_path / "assets.csv").write_text("street lights")
    with pytest.raises(roadscope.RoadscopeError, match=r"assets\.csv"), serve_review(tmp_path):
        pass
    with pytest.raises(roadscope.RoadscopeError, match=r"assets\.csv"):
        run_survey(simulated_drive, simulated_drive.video, tmp_path, replace=True)
    assert (tmp_path / "assets.csv").read_text() == "street lights"


def test_users_assets_layer_in_released_survey_is_left_unchanged(tmp_path):
    copy_released_survey(1, tmp_path)
    raw.write(tmp_path / "survey.gpkg", None, [np.array([4200])], ["cost"], layer="assets")
    with pytest.raises(roadscope.RoadscopeError, match="Rename the layer"):
        ReviewSession(tmp_path)
    assert read_survey_file(tmp_path).survey.assets == []
    assert read_layer_ids(tmp_path, "assets") == {4200}
