from dataclasses import replace

import cv2
import numpy as np
import pytest

from roadscope.calibration.mounting import (
    calibrate_on_photos,
    calibrate_on_video,
    create_initial_camera,
)
from roadscope.calibration.optical_flow import to_small_gray
from roadscope.calibration.priors import CameraPriors
from roadscope.geometry.camera import Camera
from roadscope.gps.track import Track
from roadscope.gps.trajectory import Trajectory
from roadscope.media.image_source import ArrayImage
from roadscope.media.video import Video
from roadscope.simulation.ground_truth import create_damaged_drive
from roadscope.simulation.renderer import Renderer, render_video
from roadscope.surveying.observation.frame_quality import get_rejection_reason

pytestmark = pytest.mark.slow

IMAGE_SIZE = (640, 360)


def create_camera(**priors):
    return create_initial_camera(IMAGE_SIZE, CameraPriors(**priors), None)


def render_straight_drive(path, true_camera, duration_s):
    """Return the video and the trajectory of a drive on a nearly straight road."""
    drive = create_damaged_drive(40, camera=true_camera, speed_m_s=7)
    drive.road.bend_radius_m = 600
    render_video(Renderer(drive), path, frame_rate=30, span_s=(0, duration_s))
    track = Track.from_fixes(drive.simulate_fixes())
    return Video(path), Trajectory(track, drive.start_time.timestamp(), duration_s)


@pytest.mark.parametrize(
    ("height_m", "pitch_deg", "hfov_deg", "yaw_deg"),
    [(1.2, 0, 100, 0), (2.2, 25, 70, 6), (4, 90, 70, 0), (4, 90, 70, 90)],
)
def test_mounting_is_estimated_from_video(tmp_path, height_m, pitch_deg, hfov_deg, yaw_deg):
    true_camera = Camera(IMAGE_SIZE, height_m, pitch_deg, hfov_deg, yaw_deg)
    video, trajectory = render_straight_drive(tmp_path / "v.mp4", true_camera, duration_s=2)
    camera = calibrate_on_video(create_camera(hfov_deg=hfov_deg), video, trajectory)
    assert camera.origins["pitch_deg"] == "estimated"
    assert camera.origins["height_m"] == "estimated"
    assert camera.pitch_deg == pytest.approx(pitch_deg, abs=1)
    assert camera.yaw_deg == pytest.approx(yaw_deg, abs=2)
    assert camera.height_m == pytest.approx(height_m, rel=0.1)


@pytest.mark.parametrize("priors", [{}, {"height_m": 1.3}])
def test_wide_lens_is_distinguished_from_low_camera(tmp_path, priors):
    true_camera = Camera(IMAGE_SIZE, height_m=1.3, pitch_deg=8, hfov_deg=120)
    video, trajectory = render_straight_drive(tmp_path / "v.mp4", true_camera, duration_s=1)
    camera = calibrate_on_video(create_camera(**priors), video, trajectory)
    assert camera.hfov_deg == pytest.approx(120, abs=5)
    assert camera.pitch_deg == pytest.approx(8, abs=1)


def test_priors_and_metadata_override_estimates(simulated_drive):
    initial = create_initial_camera(IMAGE_SIZE, CameraPriors(height_m=2), diagonal_fov_deg=82.7)
    camera = calibrate_on_video(initial, Video(simulated_drive.video), None)
    assert camera.height_m == 2
    assert camera.origins["hfov_deg"] == "metadata"
    assert camera.hfov_deg == pytest.approx(75, abs=1)
    assert camera.pitch_deg == pytest.approx(11, abs=1)


def test_pitch_is_estimated_from_vanishing_point_in_photos(simulated_drive):
    road = replace(simulated_drive.drive.road, bend_radius_m=1000)
    renderer = Renderer(replace(simulated_drive.drive, road=road))
    images = [to_small_gray(ArrayImage(renderer.render_frame(time_s))) for time_s in range(8)]
    camera = calibrate_on_photos(create_camera(hfov_deg=75), images)
    assert camera.pitch_deg == pytest.approx(11, abs=1)


def test_pitch_is_not_estimated_from_noise():
    images = [
        np.random.default_rng(seed).integers(0, 255, (360, 640), np.uint8) for seed in range(4)
    ]
    assert calibrate_on_photos(create_camera(hfov_deg=75), images).is_assumed("pitch_deg")


@pytest.mark.parametrize(
    ("degrade_image", "expected_reason"),
    [
        (np.copy, None),
        (lambda pixels: pixels // 8, "dark"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 4), "blurred"),
        (lambda pixels: np.full_like(pixels, 140), "blocked"),
    ],
)
def test_rejection_reason_ignores_text_overlay(simulated_drive, degrade_image, expected_reason):
    pixels = degrade_image(simulated_drive.renderer.render_frame(2))
    overlay_text = "2026/05/04 09:30:00 48 km/h N47.0000 E8.0000"
    cv2.putText(pixels, overlay_text, (5, 350), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 2)
    assert get_rejection_reason(pixels, (0.3, 1)) == expected_reason
