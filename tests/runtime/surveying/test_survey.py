"""End-to-end surveys of simulated drives, checked through their results and output files."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial

import numpy as np
import openpyxl
import pytest
import shapely
from PIL import Image
from PIL.ExifTags import GPS, IFD
from pyogrio import list_layers, raw
from pyproj import Geod

import roadscope
from roadscope.boxes import Detection
from roadscope.inference.model import Prediction
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import compare_to_ground_truth
from roadscope.utils.files import lock_directory

from helpers.simulated_surveys import LENS_PRIORS, GroundTruthModel, read_csv, run_survey

pytestmark = pytest.mark.slow

ROADSCOPE_COMMAND = [sys.executable, "-m", "roadscope"]


def render_photos(simulated_drive, directory, times_s, has_positions):
    """Write a photo of the drive at each of `times_s`, and return their ground-truth model."""
    directory.mkdir()
    drive, detections_by_path = simulated_drive.drive, {}
    for index, time_s in enumerate(times_s):
        exif, path = Image.Exif(), directory / f"p{index}.jpg"
        if has_positions:
            lon, lat = drive.road.projection.unproject(drive.get_pose(time_s).point)
            exif[IFD.GPSInfo] = {GPS.GPSLatitude: to_dms(lat), GPS.GPSLongitude: to_dms(lon)}
        pixels = simulated_drive.renderer.render_frame(time_s)
        Image.fromarray(pixels).save(path, exif=exif, quality=95)
        detections = drive.get_true_detections(time_s)
        detections_by_path[path] = [item for item in detections if item.box[3] > 140]
    model = GroundTruthModel(drive)
    model.predict = lambda image, conf: Prediction(detections_by_path[image.original.path])
    return model


def to_dms(degrees):
    return int(degrees), int(degrees * 60 % 60), round(degrees * 3600 % 60, 4)


def list_positions(survey):
    return [(defect.lon, defect.lat) for defect in survey.defects]


def list_labels(defects):
    return [defect.label for defect in defects]


def test_video_and_gpx_produce_every_output_format(tmp_path, simulated_drive):
    formats = ["geojson", "shapefile", "xlsx"]
    result, _ = run_survey(simulated_drive, simulated_drive.video, tmp_path, formats=formats)
    accuracy = compare_to_ground_truth(result.defects, simulated_drive.drive.road, tolerance_m=1)
    assert accuracy.unique_fraction == 1
    assert accuracy.spurious_count == 0
    assert max(accuracy.position_errors_m) < 0.7

    rows = read_csv(tmp_path / "defects.csv")
    defect_columns = "id label score lat lon length_m width_m area_m2 sightings source time_s photo"
    assert " ".join(list(rows[0])[:12]) == defect_columns
    segment_columns = "id road_id from_m to_m coverage cracked_pct potholes condition"
    assert " ".join(list(read_csv(tmp_path / "segments.csv")[0])[:8]) == segment_columns
    for row in rows:
        with Image.open(tmp_path / row["photo"]) as crop:
            assert crop.width * crop.height < 0.6 * 640 * 360
    assert {"defects", "segments", "track"} <= set(list_layers(tmp_path / "survey.gpkg")[:, 0])
    positions = np.array([(float(row["lon"]), float(row["lat"])) for row in rows])
    for name in ("survey.gpkg", "defects.geojson", "defects.shp.zip"):
        metadata, _, wkb, columns = raw.read(tmp_path / name, layer=0)
        assert metadata["crs"] == "EPSG:4326"
        assert columns[0].tolist() == [row["id"] for row in rows]
        assert shapely.get_coordinates(shapely.from_wkb(wkb)) == pytest.approx(positions)
    assert openpyxl.load_workbook(tmp_path / "survey.xlsx")["defects"].max_row == len(rows) + 1


def test_rerun_processes_only_new_clip_and_keeps_ids(tmp_path, simulated_drive):
    (first, second), directory = simulated_drive.clips, tmp_path / "incremental"
    before, _ = run_survey(simulated_drive, second, directory, clip_starts_s=[5])
    after, rerun_model = run_survey(simulated_drive, [second, first], directory)
    expected, full_model = run_survey(
        simulated_drive, [second, first], tmp_path / "full", clip_starts_s=[0, 5]
    )
    assert 0 < rerun_model.call_count < 0.6 * full_model.call_count
    accuracy = compare_to_ground_truth(after.defects, simulated_drive.drive.road, tolerance_m=1)
    assert accuracy.unique_fraction == 1
    assert list_positions(after) == list_positions(expected)
    assert {defect.id for defect in before.defects} <= {defect.id for defect in after.defects}
    assert len(list((directory / "photos").glob("*.jpg"))) == len(after.defects)


def test_rerun_without_previous_input_requires_replace(tmp_path, simulated_drive):
    clips = simulated_drive.clips
    before, _ = run_survey(simulated_drive, clips, tmp_path, clip_starts_s=[0, 5])
    with pytest.raises(roadscope.RoadscopeError, match=r"replace=True \(--replace\)"):
        run_survey(simulated_drive, clips[0], tmp_path)
    with pytest.raises(roadscope.RoadscopeError, match=r"made with gps \(--gps\)"):
        run_survey(simulated_drive, clips, tmp_path, gps=None)
    after, model = run_survey(simulated_drive, clips[0], tmp_path, replace=True)
    assert model.call_count == 0
    assert len(after.defects) < len(before.defects)


def test_killed_survey_resumes_to_identical_files(tmp_path, simulated_drive):
    inputs = [*map(str, simulated_drive.clips), "--gps", str(simulated_drive.gpx)]
    arguments = ["survey", *inputs, "--conf", "0.1", "-o"]
    # This program exits at the first crop after a commit, which is in the second clip.
    program = f"""
import os, roadscope.cli
from roadscope.surveying.observation.cache import InferenceCache
commit, add_crop = InferenceCache.commit, InferenceCache.add_crop
def commit_and_schedule_exit(self):
    commit(self)
    InferenceCache.add_crop = lambda *arguments: (add_crop(*arguments), os._exit(9))
InferenceCache.commit = commit_and_schedule_exit
roadscope.cli.app({[*arguments, "resumed"]!r})
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 9
    resumed_process, _ = (
        subprocess.run([*ROADSCOPE_COMMAND, *arguments, name], cwd=tmp_path, capture_output=True)
        for name in ("resumed", "uninterrupted")
    )
    assert b"1 of 2 clips were loaded from the cache" in resumed_process.stderr
    for name in ("defects.csv", "segments.csv", "report.html"):
        expected = (tmp_path / "uninterrupted" / name).read_bytes()
        assert (tmp_path / "resumed" / name).read_bytes() == expected


def test_full_disk_leaves_previous_survey_intact(tmp_path, simulated_drive):
    resource = pytest.importorskip("resource")
    arguments = ["survey", simulated_drive.clips[0], "--gps", simulated_drive.gpx, "-o", tmp_path]
    command = [*ROADSCOPE_COMMAND, *arguments]
    subprocess.run(command, check=True)
    paths = [tmp_path / "survey.gpkg", tmp_path / "report.html"]
    expected = [path.read_bytes() for path in paths]
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, 100_000))
    process = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True)
    assert process.returncode == 2
    assert "cannot be written" in process.stderr
    assert "Traceback" not in process.stderr
    assert [path.read_bytes() for path in paths] == expected


def test_each_defect_is_listed_once_without_gps(tmp_path, simulated_drive):
    result, _ = run_survey(simulated_drive, simulated_drive.video, tmp_path, gps=None)
    assert list_labels(result.defects) == list_labels(simulated_drive.drive.road.defects)
    assert not result.segments
    for row in read_csv(tmp_path / "defects.csv"):
        assert row["lat"] == ""
        assert row["length_m"] == ""
        assert (tmp_path / row["photo"]).exists()


def test_defects_in_gps_gap_are_listed_once_without_position(tmp_path, simulated_drive):
    drive, gpx_path = simulated_drive.drive, tmp_path / "gap.gpx"
    write_gpx(drive.simulate_fixes(gaps_s=[(2, 12)]), gpx_path)
    result, _ = run_survey(simulated_drive, simulated_drive.video, tmp_path / "out", gps=gpx_path)
    assert sorted(list_labels(result.defects)) == sorted(list_labels(drive.road.defects))
    assert 0 < sum(defect.lat is None for defect in result.defects) < len(result.defects)


def test_photos_with_exif_positions_give_one_record_per_defect(tmp_path, simulated_drive):
    times_s = np.arange(0, simulated_drive.drive.duration_s, 0.5)
    model = render_photos(simulated_drive, tmp_path / "in", times_s, has_positions=True)
    camera = {"height_m": 1.5, "pitch_deg": 11} | LENS_PRIORS
    result = roadscope.survey(tmp_path / "in", tmp_path / "out", model=model, camera=camera)
    accuracy = compare_to_ground_truth(result.defects, simulated_drive.drive.road, tolerance_m=1.5)
    assert accuracy.unique_fraction == 1
    assert accuracy.spurious_count == 0
    assert result.segments[0].coverage > 0.9


def test_photos_without_positions_merge_only_where_texture_matches(tmp_path, simulated_drive):
    times_s = [3.0, 3.01, 12, 16]
    model = render_photos(simulated_drive, tmp_path / "in", times_s, has_positions=False)
    model.predict = lambda *_: Prediction([Detection("pothole", 0.9, (260, 240, 380, 300))])
    result = roadscope.survey(tmp_path / "in", tmp_path / "out", model=model)
    assert [defect.sightings for defect in result.defects] == [2, 1, 1]


def test_names_are_not_written_as_spreadsheet_formulas(tmp_path, simulated_drive, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(simulated_drive.clips[0], "=1+1.mp4")
    road = simulated_drive.drive.road
    line = shapely.LineString(road.projection.unproject(road.to_plane(np.arange(0, 130, 5), 0)))
    raw.write(
        "roads.gpkg",
        shapely.to_wkb([line]),
        [np.array([text], object) for text in ("@A1", "+2")],
        ["id", "name"],
        geometry_type="LineString",
        crs="EPSG:4326",
    )
    run_survey(simulated_drive, "=1+1.mp4", "out", roads="roads.gpkg", formats=["xlsx"])
    assert read_csv(tmp_path / "out" / "defects.csv")[0]["source"] == "'=1+1.mp4"
    (segment,) = read_csv(tmp_path / "out" / "segments.csv")
    assert segment["road_id"] == "'@A1"
    assert segment["road_name"] == "'+2"
    workbook = openpyxl.load_workbook("out/survey.xlsx")
    cells = (workbook["defects"]["J2"], workbook["segments"]["B2"], workbook["segments"]["M2"])
    assert [cell.value for cell in cells] == ["=1+1.mp4", "@A1", "+2"]
    assert [cell.data_type for cell in cells] == ["s", "s", "s"]


def test_locked_directory_is_rejected(survey_directory, simulated_drive):
    with lock_directory(survey_directory), pytest.raises(roadscope.RoadscopeError, match="Another"):
        run_survey(simulated_drive, simulated_drive.video, survey_directory)


def test_newer_survey_format_is_rejected(survey_directory, simulated_drive):
    with closing(sqlite3.connect(survey_directory / "survey.gpkg")) as connection, connection:
        rows = dict(connection.execute("SELECT key, value FROM survey_info"))
        connection.execute("UPDATE survey_info SET value = '99' WHERE key = 'format_version'")
    assert json.loads(rows["format_version"]) == 3
    assert json.loads(rows["model_sha256"]) == "ground-truth"
    with pytest.raises(roadscope.RoadscopeError, match="survey format 99"):
        run_survey(simulated_drive, simulated_drive.video, survey_directory)


def test_rerun_backs_up_gis_edits(survey_directory, simulated_drive):
    run_survey(simulated_drive, simulated_drive.video, survey_directory)
    assert not list(survey_directory.glob("survey-before-*"))
    raw.write(survey_directory / "survey.gpkg", None, [np.array([4200])], ["cost"], layer="repairs")
    result, _ = run_survey(simulated_drive, simulated_drive.video, survey_directory)
    (backup_path,) = survey_directory.glob("survey-before-*.gpkg")
    assert raw.read(backup_path, layer="repairs")[3][0] == [4200]
    assert backup_path.name in result.remarks.notes[-1]


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        (["clip.mp4", "--camera", "camera.toml"], 2, "hieght_m"),
        (["clip.mp4", "--gps", "absent.gpx"], 2, "absent.gpx"),
        (["cut.mp4"], 2, "No input could be used"),
        (["clip.mp4", "cut.mp4"], 1, "Skipped cut.mp4"),
    ],
)
def test_invalid_input_gives_message_and_exit_status(
    run_cli, tmp_path, simulated_drive, arguments, expected_status, expected_message
):
    shutil.copy(simulated_drive.clips[0], tmp_path / "clip.mp4")
    (tmp_path / "camera.toml").write_text("hieght_m = 1.3")
    (tmp_path / "cut.mp4").write_bytes(simulated_drive.video.read_bytes()[:5000])
    process = run_cli("survey", *arguments, "-o", "out")
    assert process.returncode == expected_status
    assert expected_message in process.stderr


def test_demo_is_labeled_as_simulated(run_cli, tmp_path):
    process = run_cli("survey", "--demo")
    assert process.returncode == 0
    assert "simulated" in process.stderr
    assert "simulated" in (tmp_path / "roadscope-demo" / "report.html").read_text()
    assert len(read_csv(tmp_path / "roadscope-demo" / "defects.csv")) >= 5


# The expected (lon, lat) values were decoded without roadscope: the first GPS5 sample of the
# video's first and last GPMF payloads, and the EXIF tags of the first and last photos.
@pytest.mark.parametrize(
    ("name", "expected_start", "expected_end", "tolerance_m"),
    [
        ("gopro/max-heromode.mp4", (-117.3273436, 33.1267700), (-117.3272752, 33.1266707), 2),
        ("lund", (13.1953889, 55.6981667), (13.1949194, 55.6987333), 0.05),
    ],
)
def test_real_recordings_get_positions(
    tmp_path, shared_data, name, expected_start, expected_end, tolerance_m
):
    result = roadscope.survey(shared_data / "samples" / name, tmp_path)
    assert result.remarks.frames_used > 0
    assert result.remarks.frames_unlocated == 0
    (track_line,) = result.track
    start, *_, end = track_line.geometry.coords
    for actual, expected in ((start, expected_start), (end, expected_end)):
        _, _, error_m = Geod(ellps="WGS84").inv(*actual, *expected)
        assert error_m < tolerance_m
