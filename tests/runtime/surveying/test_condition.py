"""Segments, their ratings, and map matching to road centerlines."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyogrio import raw
from pyproj import Transformer
from shapely.ops import substring

from roadscope import RoadscopeError
from roadscope.geometry.camera import ParameterOrigin
from roadscope.geometry.local_projection import LocalProjection
from roadscope.labels import ALLIGATOR_CRACK, LONGITUDINAL_CRACK, POTHOLE, TRANSVERSE_CRACK
from roadscope.roads import centerline
from roadscope.roads.map_matching import RoadMatcher
from roadscope.roads.reader import read_roads
from roadscope.simulation.drive import Drive
from roadscope.simulation.ground_truth import simulate_recording
from roadscope.simulation.road import Road, TrueDefect
from roadscope.surveying.condition.rating import clear_unsupported_ratings

from helpers.simulated_surveys import assemble_recordings

DAMAGED_ROAD = Road(
    400,
    bend_radius_m=400,
    defects=[
        TrueDefect(LONGITUDINAL_CRACK, 30, 1.0, 20, 0.15),
        TrueDefect(TRANSVERSE_CRACK, 70, 1.75, 0.2, 3),
        TrueDefect(POTHOLE, 150, 2, 0.6, 0.6),
        TrueDefect(ALLIGATOR_CRACK, 250, 1.75, 40, 2),
        TrueDefect(LONGITUDINAL_CRACK, 250, 1.75, 20, 0.15),  # inside the previous defect
        TrueDefect(ALLIGATOR_CRACK, 350, -1.75, 40, 2),  # in the other lane
    ],
)


def write_roads(path, lines, crs, ids):
    transform = Transformer.from_crs(DAMAGED_ROAD.projection.crs, crs, always_xy=True).transform
    wkb = shapely.to_wkb(shapely.transform(lines, transform, interleaved=False))
    geometry_type = "MultiLineString" if path.suffix == ".shp" else "Unknown"
    raw.write(path, wkb, [np.array(ids, object)], ["ROAD_ID"], geometry_type=geometry_type, crs=crs)
    return path


def build_centerline(from_m, to_m, across_m=0):
    return shapely.LineString(DAMAGED_ROAD.to_plane(np.linspace(from_m, to_m, 100), across_m))


@pytest.mark.parametrize("pass_count", [1, 2])
def test_ratings_match_analytic_values(pass_count):
    segments = assemble_recordings(
        *(
            simulate_recording(Drive(DAMAGED_ROAD), source=f"{index}.mp4")
            for index in range(pass_count)
        )
    ).segments
    assert [s.condition for s in segments] == ["good", "fair", "poor", "good"]
    lane_m2 = 100 * 3.5
    expected = [100 * (20 + 3) * 0.3 / lane_m2, 0, 100 * 40 * 2 / lane_m2, 0]
    assert [s.cracked_pct for s in segments] == pytest.approx(expected, rel=0.1, abs=0.1)
    assert [s.potholes for s in segments] == [0, 1, 0, 0]
    assert (segments[0].longitudinal_m, segments[0].transverse_m) == pytest.approx(
        (20, 3), rel=0.05
    )


def test_unobserved_road_is_never_rated_good():
    recording = simulate_recording(Drive(replace(DAMAGED_ROAD, defects=[])))
    frames = [
        replace(frame, rejection_reason="dark") if 9 < frame.time_s < 15 else frame
        for frame in recording.frames
    ]
    recording = replace(recording, frames=frames)
    survey = assemble_recordings(recording)
    assert [s.condition for s in survey.segments] == ["good", "unsurveyed", "good", "good"]
    camera = replace(recording.camera, origins={"pitch_deg": ParameterOrigin.ASSUMED})
    recording = replace(recording, camera=camera)
    assert {s.condition for s in assemble_recordings(recording).segments} == {"unsurveyed"}


@pytest.mark.parametrize(
    ("name", "crs"),
    [
        ("r.gpkg", "EPSG:2056"),
        ("r.geojson", "EPSG:4326"),
        ("r.shp", "+proj=utm +zone=32 +units=us-ft"),
    ],
)
def test_road_file_determines_ids_chainage_and_direction(tmp_path, name, crs):
    side_street = shapely.LineString(DAMAGED_ROAD.to_plane([120, 135], [0, 80]))
    multipart_line = shapely.MultiLineString(
        [build_centerline(500, 300), build_centerline(300, 200)]
    )
    lines = [
        build_centerline(0, 200),
        multipart_line,
        build_centerline(0, 400, across_m=9),
        side_street,
    ]
    path = write_roads(tmp_path / name, lines, crs, ["007", "B", "service", "side"])
    drive = Drive(DAMAGED_ROAD)
    survey = assemble_recordings(
        simulate_recording(drive, drive.simulate_fixes(2)), roads=read_roads(path)
    )
    assert [(s.road_id, s.from_m, s.condition) for s in survey.segments] == [
        ("007", 0, "good"),
        ("007", 100, "fair"),
        ("B", 0, "unsurveyed"),
        ("B", 100, "good"),
        ("B", 200, "poor"),
    ]
    pothole, alligator = survey.defects[2:4]
    assert (pothole.road_id, pothole.direction) == ("007", "forward")
    assert (alligator.road_id, alligator.direction) == ("B", "reverse")
    assert (pothole.chainage_m, alligator.chainage_m) == pytest.approx((150, 250), abs=4)


@pytest.mark.slow
@pytest.mark.parametrize(("lon", "crs"), [(11.998, "EPSG:32632"), (179.998, "EPSG:32660")])
def test_drive_across_utm_zone_boundary_matches_3d_centerlines(tmp_path, lon, crs):
    road = replace(DAMAGED_ROAD, lon=lon)
    points = road.to_plane(np.linspace(0, 400, 100), 0)
    east, north = Transformer.from_crs(road.projection.crs, crs, always_xy=True).transform(
        *points.T
    )
    wkb = shapely.to_wkb([shapely.linestrings(east, north, np.linspace(400, 520, 100))])
    raw.write(tmp_path / "r.gpkg", wkb, [], [], geometry_type="LineString Z", crs=crs)
    drive = Drive(road)
    assert len({(fix.lon + 180) // 6 for fix in drive.simulate_fixes()}) == 2
    actual = assemble_recordings(simulate_recording(drive), roads=read_roads(tmp_path / "r.gpkg"))
    expected = assemble_recordings(simulate_recording(Drive(DAMAGED_ROAD)))
    assert [s.condition for s in actual.segments] == [s.condition for s in expected.segments]
    assert actual.segments[-1].to_m == pytest.approx(400, abs=0.5)
    assert [d.length_m for d in actual.defects] == pytest.approx(
        [d.length_m for d in expected.defects], abs=0.05
    )
    assert actual.defects[2].chainage_m == pytest.approx(150, abs=1)


def test_model_without_crack_classes_rates_no_segment():
    survey = assemble_recordings(simulate_recording(Drive(DAMAGED_ROAD)))
    segments = [clear_unsupported_ratings(segment, [POTHOLE]) for segment in survey.segments]
    assert {(s.condition, s.cracked_pct) for s in segments} == {("unsurveyed", None)}
    assert [s.potholes for s in segments] == [0, 1, 0, 0]


@given(st.floats(0, 0.99), st.floats(0.001, 1))
def test_extract_subline_matches_shapely_substring(start_fraction, length_fraction):
    line = build_centerline(0, 400)
    bounds_m = (
        start_fraction * line.length,
        (start_fraction + length_fraction * (1 - start_fraction)) * line.length,
    )
    assert (
        centerline.Road("A", line)
        .extract_subline(*bounds_m)
        .hausdorff_distance(substring(line, *bounds_m))
        < 1e-6
    )


def test_gps_excursion_is_not_matched_to_a_parallel_road():
    lines = [shapely.LineString([(x, -10), (x, 400)]) for x in (0, 12)]
    north = np.arange(0, 390, 2.0)
    east = 10 * np.exp(-(((north - 200) / 30) ** 2))
    matcher = RoadMatcher([centerline.Road(str(i), line) for i, line in enumerate(lines)])
    assert {
        match.road_index for match in matcher.match_path(np.stack([east, north], 1), 0 * north)
    } == {0}


def test_shapefile_without_crs_requires_roads_crs(tmp_path):
    path = write_roads(tmp_path / "r.shp", [build_centerline(0, 200)], "EPSG:2056", ["A"])
    path.with_suffix(".prj").unlink()
    with pytest.raises(RoadscopeError, match="--roads-crs"):
        read_roads(path)
    (road,) = read_roads(path, crs="EPSG:2056").project_roads(DAMAGED_ROAD.projection)
    assert road.line.hausdorff_distance(build_centerline(0, 200)) < 0.01


def test_real_denver_drive_matches_connected_roads(shared_data):
    roads_directory = shared_data / "samples" / "roads"
    lon_lat = np.loadtxt(roads_directory / "sample_trace_2.csv", delimiter=",", skiprows=1)[:, ::-1]
    projection = LocalProjection(lon_lat[0])
    track = shapely.LineString(projection.project(lon_lat)).simplify(2)
    points = shapely.get_coordinates(track.interpolate(np.arange(0, track.length, 2)))
    roads = read_roads(roads_directory / "roads.geojson").project_roads(projection)
    matches = RoadMatcher(roads).match_path(points, np.arctan2(*np.gradient(points, axis=0).T))
    features = json.loads((roads_directory / "roads.geojson").read_text())["features"]
    assert {road.id for road in roads} == {f["properties"]["osmid"] for f in features}
    assert sum(map(bool, matches)) > 200
    assert None in matches
    for previous, current in pairwise(matches):
        if previous and current:
            assert roads[previous.road_index].line.distance(roads[current.road_index].line) < 2
