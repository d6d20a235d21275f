import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from roadscope.geometry.camera import Camera
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import create_damaged_drive
from roadscope.simulation.renderer import Renderer, render_video

from helpers.simulated_surveys import run_survey, run_survey_with_assets

OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    executable_path = shutil.which("chromium") or shutil.which("google-chrome")
    if not executable_path:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=OFFLINE_FLAGS)


@pytest.fixture(scope="session")
def simulated_drive(tmp_path_factory):
    """A short drive with one stop, rendered as one video and as two clips that overlap by 1 s."""
    directory = tmp_path_factory.mktemp("simulated-drive")
    camera = Camera((640, 360), height_m=1.5, pitch_deg=11, hfov_deg=75)
    drive = create_damaged_drive(130, seed=3, gap_m=6, camera=camera, speed_m_s=9, stops=[(60, 2)])
    renderer = Renderer(drive)
    video_path, gpx_path = directory / "whole.mp4", directory / "gps" / "track.gpx"
    # The clips' names sort in the opposite order to their times.
    clip_paths = [directory / "z-first.mp4", directory / "a-second.mp4"]
    render_video(renderer, video_path)
    render_video(renderer, clip_paths[0], span_s=(0, 6))
    render_video(renderer, clip_paths[1], span_s=(5, drive.duration_s))
    gpx_path.parent.mkdir()
    write_gpx(drive.simulate_fixes(), gpx_path)
    return SimpleNamespace(
        drive=drive, renderer=renderer, video=video_path, clips=clip_paths, gpx=gpx_path
    )


@pytest.fixture(scope="session")
def _survey_template(tmp_path_factory, simulated_drive):
    directory = tmp_path_factory.mktemp("survey")
    run_survey(simulated_drive, simulated_drive.video, directory)
    return directory


@pytest.fixture
def survey_directory(tmp_path, _survey_template):
    """A copy of the survey of `simulated_drive` by a model that returns the ground truth."""
    return shutil.copytree(_survey_template, tmp_path / "survey")


@pytest.fixture(scope="session")
def _asset_survey_template(tmp_path_factory, simulated_drive):
    directory = tmp_path_factory.mktemp("asset-survey")
    run_survey_with_assets(simulated_drive, directory, formats=["geojson", "shapefile", "xlsx"])
    return directory


@pytest.fixture
def asset_survey_directory(tmp_path, _asset_survey_template):
    """A survey like `survey_directory`, by a model that also detects `TRUE_ASSETS`."""
    return shutil.copytree(_asset_survey_template, tmp_path / "asset-survey")
