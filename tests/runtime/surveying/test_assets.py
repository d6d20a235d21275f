"""Manholes and worn markings in a survey: listed once, and apart from the defects."""

import math
from dataclasses import replace

import numpy as np
import openpyxl
import pytest
from PIL import Image
from pyogrio import raw

import roadscope
from roadscope.boxes import Detection
from roadscope.inference.model import Prediction
from roadscope.simulation.ground_truth import compare_to_ground_truth
from roadscope.surveying.manholes import suppress_confused_detections
from roadscope.surveying.storage.store import read_survey_file

from helpers.simulated_surveys import (
    TRUE_ASSETS,
    create_asset_model,
    read_csv,
    run_survey_with_assets,
)

EXPECTED_LABELS = ["manhole", "worn_marking", "manhole"]


def list_labels(records):
    return [record.label for record in records]


def create_mapped_model(drive, map_detection):
    """Return the asset model, with each detection replaced by the list `map_detection` gives."""
    model = create_asset_model(drive)
    get_original = model.get_detections
    model.get_detections = lambda time_s: [
        mapped for original in get_original(time_s) for mapped in map_detection(original)
    ]
    return model


@pytest.mark.slow
def test_each_asset_is_listed_once_with_position_size_and_crop(
    asset_survey_directory, simulated_drive
):
    assets = read_survey_file(asset_survey_directory).survey.assets
    accuracy = compare_to_ground_truth(
        assets, replace(simulated_drive.drive.road, defects=TRUE_ASSETS), tolerance_m=1
    )
    assert (accuracy.unique_fraction, accuracy.spurious_count) == (1, 0)
    assert max(accuracy.relative_length_errors) < 0.25
    assert assets[0].area_m2 == pytest.approx(math.pi * 0.35**2, rel=0.3)
    for asset in assets:
        assert asset.segment_id
        with Image.open(asset_survey_directory / asset.photo) as crop:
            assert crop.format == "JPEG"


@pytest.mark.slow
def test_assets_change_no_defect_and_no_rating(asset_survey_directory, survey_directory):
    for name in ("defects.csv", "segments.csv"):
        assert read_csv(asset_survey_directory / name) == read_csv(survey_directory / name)


@pytest.mark.slow
def test_assets_are_written_in_every_format(asset_survey_directory):
    rows = read_csv(asset_survey_directory / "assets.csv")
    assert [row["label"] for row in rows] == EXPECTED_LABELS
    assert list(rows[0]) == list(read_csv(asset_survey_directory / "defects.csv")[0])
    expected_ids = [row["id"] for row in rows]
    for name in ("survey.gpkg", "assets.geojson", "assets.shp.zip"):
        assert (
            raw.read(asset_survey_directory / name, layer="assets")[3][0].tolist() == expected_ids
        )
    sheet = openpyxl.load_workbook(asset_survey_directory / "survey.xlsx")["assets"]
    assert [cell.value for cell in sheet["A"]] == ["id", *expected_ids]
    query = "SELECT styleQML FROM layer_styles WHERE f_table_name = 'assets'"
    assert 'value="manhole"' in raw.read(asset_survey_directory / "survey.gpkg", sql=query)[3][0][0]


@pytest.mark.slow
def test_survey_without_assets_writes_only_the_header(survey_directory):
    header = (survey_directory / "defects.csv").read_text().splitlines()[0]
    assert (survey_directory / "assets.csv").read_text().splitlines() == [header]


@pytest.mark.slow
def test_assets_are_listed_once_without_gps(simulated_drive, tmp_path):
    survey = run_survey_with_assets(simulated_drive, tmp_path, gps=None)
    assert list_labels(survey.assets) == EXPECTED_LABELS
    assert all(asset.lat is None for asset in survey.assets)
    assert all((tmp_path / asset.photo).exists() for asset in survey.assets)


@pytest.mark.slow
def test_worn_line_detected_in_fragments_is_one_asset(simulated_drive, tmp_path):
    model = create_asset_model(simulated_drive.drive)
    fragments = [
        replace(TRUE_ASSETS[1], along_m=along_m, length_m=4) for along_m in (62, 66, 70, 74)
    ]
    model.drive.road.defects[:] = fragments
    (asset,) = run_survey_with_assets(simulated_drive, tmp_path, model).assets
    assert asset.length_m == pytest.approx(16, abs=1.5)


@pytest.mark.slow
def test_asset_keeps_its_id_and_crop_when_other_frames_are_sampled(
    asset_survey_directory, simulated_drive
):
    expected_ids = [asset.id for asset in read_survey_file(asset_survey_directory).survey.assets]
    camera = {"hfov_deg": 75, "height_m": 1.5, "pitch_deg": 10.6}
    assets = run_survey_with_assets(simulated_drive, asset_survey_directory, camera=camera).assets
    assert [asset.id for asset in assets] == expected_ids
    assert all((asset_survey_directory / asset.photo).exists() for asset in assets)


@pytest.mark.parametrize(("pothole_score", "expected_manhole_count"), [(0.6, 2), (0.95, 0)])
@pytest.mark.slow
def test_higher_score_decides_between_manhole_and_pothole(
    simulated_drive, tmp_path, pothole_score, expected_manhole_count
):
    def add_pothole_box(detection):
        pothole = replace(detection, label="pothole", score=pothole_score)
        return [detection, pothole] if detection.label == "manhole" else [detection]

    survey = run_survey_with_assets(
        simulated_drive, tmp_path, create_mapped_model(simulated_drive.drive, add_pothole_box)
    )
    true_pothole_count = list_labels(simulated_drive.drive.road.defects).count("pothole")
    expected_pothole_count = true_pothole_count + 2 - expected_manhole_count
    assert list_labels(survey.assets).count("manhole") == expected_manhole_count
    assert list_labels(survey.defects).count("pothole") == expected_pothole_count
    assert sum(segment.potholes for segment in survey.segments) == expected_pothole_count


@pytest.mark.slow
def test_manhole_detected_as_pothole_from_a_distance_is_no_defect(simulated_drive, tmp_path):
    mislabeled = []

    def mislabel_distant_manhole(detection):
        if detection.label != "manhole" or not 140 < detection.box[3] < 165:
            return [detection]
        mislabeled.append(replace(detection, label="pothole", score=0.4))
        return mislabeled[-1:]

    model = create_mapped_model(simulated_drive.drive, mislabel_distant_manhole)
    survey = run_survey_with_assets(simulated_drive, tmp_path, model)
    assert len(mislabeled) >= 4
    assert list_labels(survey.defects) == list_labels(simulated_drive.drive.road.defects)
    assert list_labels(survey.assets) == EXPECTED_LABELS


@pytest.mark.slow
def test_pothole_next_to_a_manhole_is_recorded(simulated_drive, tmp_path):
    model, manhole = (
        create_asset_model(simulated_drive.drive),
        replace(TRUE_ASSETS[0], across_m=1.75),
    )
    model.drive.road.defects[:] = [manhole, replace(manhole, label="pothole", along_m=30.9)]
    survey = run_survey_with_assets(simulated_drive, tmp_path, model)
    assert (list_labels(survey.defects), list_labels(survey.assets)) == (["pothole"], ["manhole"])


@pytest.mark.parametrize(
    ("pothole", "expected_labels"),
    [
        (Detection("pothole", 0.5, (110, 110, 140, 140)), ["manhole"]),  # inside the cover
        (Detection("pothole", 0.5, (0, 0, 300, 300)), ["manhole", "pothole"]),  # around it
        (Detection("pothole", 0.9, (0, 0, 300, 300)), ["manhole", "pothole"]),
        (Detection("pothole", 0.5, (180, 100, 280, 200)), ["manhole", "pothole"]),  # beside it
    ],
)
def test_only_boxes_of_the_same_object_are_suppressed(pothole, expected_labels):
    manhole = Detection("manhole", 0.7, (100, 100, 200, 200))
    assert list_labels(suppress_confused_detections([manhole, pothole])) == expected_labels


@pytest.mark.slow
def test_photos_list_one_manhole_and_no_pothole(simulated_drive, tmp_path):
    (tmp_path / "in").mkdir()
    for index, time_s in enumerate([3.0, 3.01]):
        Image.fromarray(simulated_drive.renderer.render_frame(time_s)).save(
            tmp_path / "in" / f"{index}.jpg"
        )
    box = (260, 240, 380, 300)
    detections = {
        "0": [Detection("manhole", 0.9, box), Detection("pothole", 0.8, tuple(np.add(box, 3.0)))],
        "1": [Detection("pothole", 0.4, box)],
    }
    model = create_asset_model(simulated_drive.drive)
    model.predict = lambda image, _: Prediction(detections[image.original.path.stem])
    survey = roadscope.survey(tmp_path / "in", tmp_path / "out", model=model)
    assert survey.defects == []
    assert [(asset.label, asset.sightings) for asset in survey.assets] == [("manhole", 2)]


@pytest.mark.slow
def test_foreign_assets_csv_is_not_overwritten(simulated_drive, tmp_path):
    (tmp_path / "assets.csv").write_text("street lights")
    with pytest.raises(roadscope.RoadscopeError, match=r"assets\.csv is not from an earlier run"):
        run_survey_with_assets(simulated_drive, tmp_path)
    assert (tmp_path / "assets.csv").read_text() == "street lights"
