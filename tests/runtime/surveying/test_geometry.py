"""Camera geometry and tracking, on simulated drives with ground-truth detections."""

import math
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from roadscope.geometry.camera import Camera
from roadscope.geometry.route import Route
from roadscope.gps.formats.exif import PhotoTags
from roadscope.gps.track import Track
from roadscope.gps.trajectory import Trajectory
from roadscope.labels import LONGITUDINAL_CRACK, POTHOLE
from roadscope.simulation.drive import Drive
from roadscope.simulation.ground_truth import (
    compare_to_ground_truth,
    create_damaged_drive,
    simulate_recording,
)
from roadscope.simulation.road import Road, TrueDefect
from roadscope.surveying.observation.photos import estimate_photo_poses
from roadscope.surveying.structures.observations import Frame, Observation, Recording

from helpers.simulated_surveys import assemble_recordings


def test_ground_projection_matches_analytic_values():
    camera = Camera((2000, 1000), height_m=1.5, pitch_deg=0, hfov_deg=90)  # focal length 1000 px
    assert camera.to_ground((1200, 800)) == pytest.approx((1, 5))
    assert np.isnan(camera.to_ground((1000, 400))).all()
    assert replace(camera, pitch_deg=45).to_ground((1000, 500)) == pytest.approx((0, 1.5))
    assert replace(camera, pitch_deg=90).to_ground((2000, 0)) == pytest.approx((1.5, 0.75))
    assert replace(camera, yaw_deg=90).to_ground((1000, 800)) == pytest.approx((5, 0))


@given(
    st.floats(-5, 90), st.floats(-180, 180), st.floats(30, 130), st.floats(0, 1), st.floats(0, 1)
)
def test_pixel_to_ground_round_trip(pitch_deg, yaw_deg, hfov_deg, x_fraction, y_fraction):
    camera = Camera((1920, 1080), 1.3, pitch_deg, max(hfov_deg, 45), yaw_deg)
    pixel = np.array([1920 * x_fraction, np.interp(y_fraction, (0, 1), camera.road_rows)])
    assert camera.to_pixels(camera.to_ground(pixel)) == pytest.approx(pixel, abs=1e-3)


@given(st.floats(0, 15), st.floats(-5, 5), st.sampled_from([-60, 40, 500]))
def test_route_coordinates_match_a_circular_arc(ahead_m, across_m, radius_m):
    angles = np.arange(0, 80, 2.0) / radius_m
    route = Route(radius_m * np.stack([1 - np.cos(angles), np.sin(angles)], 1), angles)
    angle = (30 + ahead_m) / radius_m
    point = (
        radius_m - (radius_m - across_m) * math.cos(angle),
        (radius_m - across_m) * math.sin(angle),
    )
    assert np.ravel(route.locate_points(np.array([point]), 30)) == pytest.approx(
        (30 + ahead_m, across_m), abs=0.08
    )
    assert route.to_points(30 + ahead_m, across_m) == pytest.approx(point, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_noise_free_track_gives_accurate_positions_and_lengths(seed):
    drive = create_damaged_drive(500, seed, stops=[(200, 30)], u_turn=True)
    accuracy = compare_to_ground_truth(
        assemble_recordings(simulate_recording(drive)).defects, drive.road, tolerance_m=1
    )
    assert (accuracy.unique_fraction, accuracy.spurious_count) == (1, 0)
    assert max(accuracy.position_errors_m) < 0.5
    assert max(accuracy.relative_length_errors) < 0.15


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_defects_are_unique_despite_gps_drift_gps_gap_u_turn_and_second_pass(seed):
    drive = create_damaged_drive(900, seed, stops=[(200, 20)], u_turn=True)
    second_drive = replace(
        drive, u_turn=False, stops=[], start_time=drive.start_time + timedelta(hours=1)
    )
    survey = assemble_recordings(
        simulate_recording(drive, drive.simulate_fixes(3, [(58, 70)], seed)),
        simulate_recording(
            second_drive, second_drive.simulate_fixes(3, seed=seed + 100), "second.mp4"
        ),
    )
    accuracy = compare_to_ground_truth(survey.defects, drive.road, tolerance_m=8)
    assert accuracy.unique_fraction >= 0.95
    assert accuracy.spurious_count == 0
    assert sum(s.to_m - s.from_m for s in survey.segments) == pytest.approx(900, rel=0.05)


def test_row_of_potholes_is_not_matched_off_by_one():
    row = [TrueDefect(POTHOLE, 40 + 3 * i, 1.75, 0.6, 0.6) for i in range(5)]
    drive = Drive(Road(100, defects=row))
    shifted = [
        fix._replace(lon=fix.lon + 4.2e-5, lat=fix.lat + 1e-5) for fix in drive.simulate_fixes()
    ]
    survey = assemble_recordings(
        simulate_recording(drive), simulate_recording(drive, shifted, "b.mp4")
    )
    assert [defect.passes for defect in survey.defects] == [2] * 5


def test_long_crack_across_two_clips_is_one_record():
    drive = Drive(Road(200, defects=[TrueDefect(LONGITUDINAL_CRACK, 100, 1.2, 80, 0.15)]))
    clips = [
        simulate_recording(drive, source=f"{index}.mp4", span_s=span_s)
        for index, span_s in enumerate([(0, 8), (7, 16)])
    ]
    (crack,) = assemble_recordings(*clips).defects
    assert crack.length_m == pytest.approx(80, abs=1.5)
    assert crack.passes == 1
    assert crack.width_m is None
    assert crack.area_m2 is None


def test_sampler_skips_stationary_frames():
    moving, stopping = (
        simulate_recording(Drive(Road(200), stops=stops)) for stops in ([], [(100, 120)])
    )
    assert len(stopping.frames) == pytest.approx(len(moving.frames), abs=4)


def test_detected_stops_lie_within_the_true_stops():
    drive = Drive(Road(300), stops=[(100, 20), (220, 8)])
    trajectory = Trajectory(
        Track.from_fixes(drive.simulate_fixes(1)), drive.start_time.timestamp(), drive.duration_s
    )
    stops = trajectory.find_stops_s()
    assert [end_s - start_s for start_s, end_s in stops] == pytest.approx([20, 8], abs=2)
    for stop, along_m in zip(stops, (100, 220), strict=True):
        assert [drive.get_pose(time_s)[2] for time_s in stop] == pytest.approx([along_m] * 2, abs=1)


def test_single_observation_is_dropped_and_low_score_observations_confirm():
    drive = Drive(Road(100, defects=[TrueDefect(POTHOLE, 70, 1.75, 0.7, 0.7)]))
    recording = simulate_recording(drive)
    frames = list(recording.frames)
    for index in [index for index, frame in enumerate(frames) if frame.observations][:-1]:
        (observation,) = frames[index].observations
        frames[index] = replace(
            frames[index], observations=[replace(observation, is_confident=False)]
        )
    false_positive = Observation(POTHOLE, 0.95, (600, 450, 700, 480))
    frames[10] = replace(frames[10], observations=[*frames[10].observations, false_positive])
    survey = assemble_recordings(replace(recording, frames=frames))
    assert len(survey.defects) == 1
    assert compare_to_ground_truth(survey.defects, drive.road, 0.5).unique_fraction == 1
    assert survey.remarks.sightings_dropped == {"seen in only one of several frames": 1}


def test_single_observations_in_photos_are_kept():
    drive = create_damaged_drive(400, gap_m=10)
    recording = simulate_recording(drive)
    photos = replace(recording, frames=recording.frames[::4], is_video=False)
    assert (
        compare_to_ground_truth(assemble_recordings(photos).defects, drive.road, 2).unique_fraction
        >= 0.9
    )


@pytest.mark.parametrize("yaw_deg", [0, 90])
def test_nadir_camera_gives_accurate_positions_and_lengths(yaw_deg):
    drive = create_damaged_drive(200, camera=Camera((1280, 960), 4, 90, 70, yaw_deg), speed_m_s=6)
    accuracy = compare_to_ground_truth(
        assemble_recordings(simulate_recording(drive)).defects, drive.road, 1
    )
    assert accuracy.unique_fraction == 1
    assert max(accuracy.position_errors_m) < 0.5
    assert max(accuracy.relative_length_errors) < 0.15


def test_rear_camera_gives_accurate_positions():
    drive = create_damaged_drive(200, camera=Camera((1280, 720), 1.4, 12, 80, 180))
    accuracy = compare_to_ground_truth(
        assemble_recordings(simulate_recording(drive)).defects, drive.road, 1
    )
    assert accuracy.unique_fraction == 1
    assert max(accuracy.position_errors_m) < 0.5


def test_photos_keep_their_positions_when_the_path_reverses():
    projection, northings_m = Road(0).projection, [0, 10, 20, 45, 15, 5]
    poses = estimate_photo_poses(
        [PhotoTags(tuple(projection.unproject((0, north)))) for north in northings_m]
    )
    observations = [Observation(POTHOLE, 0.9, (400, 300, 600, 450))]
    frames = [Frame(f"{index}.jpg", None, pose, observations) for index, pose in enumerate(poses)]
    survey = assemble_recordings(
        Recording(Camera((1000, 750), 1.4, 90, 65), frames, is_video=False)
    )
    actual_m = sorted(projection.project((d.lon, d.lat))[1] for d in survey.defects)
    assert actual_m == pytest.approx(sorted(northings_m), abs=0.3)
