"""Rendering the camera images and the video of a simulated drive."""

from contextlib import closing
from datetime import timedelta
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np

from roadscope.geometry.camera import rotate_clockwise
from roadscope.media.video_writer import VideoWriter
from roadscope.simulation.drive import Drive
from roadscope.simulation.surface import (
    GRASS_COLOR,
    HALF_WIDTH_M,
    MARGIN_M,
    PIXELS_PER_M,
    render_surface,
)
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_MAX_RANGE_M = 110.0
_COLUMN_STEP_PX = 40
_MIPMAP_LEVEL_COUNT = 6
_MAX_REMAP_ROWS = 30_000  # cv2.remap accepts at most 32,767
_ZENITH_COLOR = (112, 160, 220)
_HORIZON_COLOR = (205, 218, 230)
_HILL_COLOR = (88, 112, 104)


class Renderer:
    """Renders the frames of `drive`. Distant rows are sampled from mipmaps, to avoid aliasing."""

    def __init__(self, drive: Drive, seed: int = 0) -> None:
        self.drive, camera, rng = drive, drive.camera, np.random.default_rng(seed)
        width, height = camera.size
        self._mipmaps = [render_surface(drive.road, rng)]
        for level in range(1, _MIPMAP_LEVEL_COUNT):
            previous = self._mipmaps[-1]
            size = (previous.shape[1] // (2 - level % 2), len(previous) // 2)
            self._mipmaps.append(cv2.resize(previous, size, interpolation=cv2.INTER_AREA))
        min_depression_deg = np.degrees(camera.height_m / _MAX_RANGE_M)
        self._road_top = max(0, int(camera.compute_row(min_depression_deg)) + 1)
        # The ground points of an image row are collinear, so a few columns are interpolated.
        columns = (np.arange(width // _COLUMN_STEP_PX + 3) - 0.5) * _COLUMN_STEP_PX
        rows = np.arange(self._road_top, height) + 0.5
        self._ground_points = camera.to_ground(np.stack(np.meshgrid(columns, rows), -1))
        center_points = self._ground_points[:, len(columns) // 2]
        row_spacing_m = np.linalg.norm(np.gradient(center_points, axis=0), axis=1)
        row_levels = np.log2(row_spacing_m * PIXELS_PER_M).round()
        self._row_levels = row_levels.clip(0, _MIPMAP_LEVEL_COUNT - 1).astype(int)
        self._panorama = self._render_panorama(rng)

    def render_frame(self, time_s: float) -> np.ndarray:
        """Return the (H, W, 3) RGB image at `time_s`."""
        camera, pose = self.drive.camera, self.drive.get_pose(time_s)
        points = pose.point + rotate_clockwise(self._ground_points, pose.bearing_rad)
        along_m, across_m = self.drive.road.from_plane(points, pose.along_m)
        image = np.empty((*camera.size[::-1], 3), np.uint8)
        columns = np.arange(camera.size[0]) + round(pose.bearing_rad * camera.focal_px)
        image[: self._road_top] = self._panorama.take(columns, axis=1, mode="wrap")
        for level in np.unique(self._row_levels):
            rows, surface = np.flatnonzero(self._row_levels == level), self._mipmaps[level]
            y = (along_m[rows] + MARGIN_M) * PIXELS_PER_M / 2**level - 0.5
            x = (across_m[rows] + HALF_WIDTH_M) * surface.shape[1] / (2 * HALF_WIDTH_M) - 0.5
            first_row = int(np.clip(y.min(), 0, len(surface) - 2))
            maps = (self._interpolate_columns(x), self._interpolate_columns(y - first_row))
            window = surface[first_row : first_row + _MAX_REMAP_ROWS]
            image[self._road_top + rows] = cv2.remap(
                window, *maps, cv2.INTER_LINEAR, borderValue=GRASS_COLOR
            )
        return image

    def _render_panorama(self, rng: np.random.Generator) -> np.ndarray:
        """Return the sky and the hills above the road, as an RGB image that spans 360 degrees."""
        focal_px = self.drive.camera.focal_px
        width = round(2 * np.pi * focal_px)
        elevations_px = np.arange(self._road_top)[::-1, None]
        blend = (elevations_px / (0.45 * focal_px)).clip(0, 1)[..., None]
        panorama = np.repeat(blend * _ZENITH_COLOR + (1 - blend) * _HORIZON_COLOR, width, axis=1)
        bearings_rad = np.arange(width) / focal_px
        ridge = sum(
            np.sin(bearings_rad * frequency + rng.uniform(0, 7)) / frequency**0.8
            for frequency in (3, 7, 19, 53, 131)
        )
        hill_mask = elevations_px < focal_px * (0.05 + 0.04 * ridge)
        panorama[hill_mask] = _HILL_COLOR + rng.normal(0, 3, (hill_mask.sum(), 1))
        return panorama.astype(np.uint8)

    def _interpolate_columns(self, coarse_map: np.ndarray) -> np.ndarray:
        dense_map = cv2.resize(coarse_map.astype(np.float32), None, fx=_COLUMN_STEP_PX, fy=1)
        return dense_map[:, _COLUMN_STEP_PX:][:, : self.drive.camera.size[0]]


def render_video(
    renderer: Renderer,
    path: Path,
    frame_rate: int = 15,
    span_s: tuple[float, float] | None = None,
    reporter: Reporter = SILENT_REPORTER,
) -> None:
    """Write the drive, or its (start, end) `span_s`, as an MP4 whose timestamp is its start."""
    drive = renderer.drive
    first_s, last_s = span_s or (0, drive.duration_s)
    duration_s, creation_time = last_s - first_s, drive.start_time + timedelta(seconds=first_s)
    writer = VideoWriter(path, Fraction(frame_rate), creation_time, crf=20)
    with closing(writer), reporter.track_progress("Simulating a drive", duration_s) as progress_bar:
        for time_s in np.arange(round(duration_s * frame_rate)) / frame_rate:
            writer.write_frame(renderer.render_frame(first_s + time_s), time_s)
            progress_bar.update_progress(time_s)
