"""Running the model on photos, and estimating their poses and cameras."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roadscope.calibration.mounting import calibrate_on_photos, create_initial_camera
from roadscope.calibration.optical_flow import to_small_gray
from roadscope.calibration.priors import CameraPriors
from roadscope.errors import SkippedInput, UnreadableInputError
from roadscope.geometry.camera import Camera
from roadscope.geometry.local_projection import LocalProjection
from roadscope.gps.formats.exif import PhotoTags
from roadscope.surveying.ingest.sources import PhotoInput
from roadscope.surveying.observation.cache import InferenceCache, compute_photo_key
from roadscope.surveying.observation.frame_detector import FrameDetections, FrameDetector
from roadscope.surveying.schema.observations import PHOTO_CODEC
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.observations import (
    MAX_FRAME_SPACING_M,
    Frame,
    GeoPose,
    Recording,
)
from roadscope.utils.parallel import map_with_prefetch

_BASELINE_M = 6.0  # the bearing of a shorter baseline is mostly GPS noise
_MAX_BASELINE_PHOTOS = 30
_MAX_CALIBRATION_PHOTOS = 16
_PHOTOS_PER_COMMIT = 100


class _PhotoJob(NamedTuple):
    photo_input: PhotoInput
    entry_key: str
    cached_json: bytes | None


class _ProcessedPhoto(NamedTuple):
    photo_input: PhotoInput
    frame: Frame


def detect_in_photos(
    photos: list[PhotoInput],
    camera_priors: CameraPriors,
    detector: FrameDetector,
    cache: InferenceCache,
    diagnostics: Diagnostics,
    on_progress: Callable[[int], None],
) -> list[Recording]:
    """Return a recording for each group of photos with the same directory, size and field of view.

    Each group is assumed to come from one camera. `on_progress` receives the processed count.
    """
    groups = defaultdict(list)
    for processed in _process_photos(photos, detector, cache, diagnostics, on_progress):
        photo, tags = processed.photo_input.photo, processed.photo_input.tags
        groups[photo.path.parent, photo.size, tags.diagonal_fov_deg].append(processed)
    return [_build_recording(group, camera_priors) for group in groups.values()]


def estimate_photo_poses(photo_tags: list[PhotoTags]) -> list[GeoPose | None]:
    """Return the pose of each photo of a sequence, or None for a photo without a position.

    The bearing is the direction of travel. Only an isolated photo uses its compass bearing.
    """
    positions = {index: tags.lon_lat for index, tags in enumerate(photo_tags) if tags.lon_lat}
    poses: list[GeoPose | None] = [None] * len(photo_tags)
    if not positions:
        return poses
    lon_lat = list(positions.values())
    points = LocalProjection(lon_lat[0]).project(lon_lat)
    for point_index, (photo_index, (lon, lat)) in enumerate(positions.items()):
        behind, ahead = (_find_baseline_end(points, point_index, step) for step in (-1, 1))
        east, north = ahead - behind
        is_moving = math.hypot(east, north) >= _BASELINE_M / 2
        bearing_rad = math.atan2(east, north) if is_moving else photo_tags[photo_index].bearing_rad
        poses[photo_index] = GeoPose(lon, lat, bearing_rad)
    return poses


def _process_photos(
    photos: list[PhotoInput],
    detector: FrameDetector,
    cache: InferenceCache,
    diagnostics: Diagnostics,
    on_progress: Callable[[int], None],
) -> list[_ProcessedPhoto]:
    def create_job(photo_input: PhotoInput) -> _PhotoJob:
        entry_key = compute_photo_key(photo_input.content_hash, detector.identity)
        return _PhotoJob(photo_input, entry_key, cache.read_entry(entry_key))

    def run_job(job: _PhotoJob) -> tuple[_PhotoJob, FrameDetections | Frame | SkippedInput]:
        if job.cached_json:
            return job, PHOTO_CODEC.decode_bytes(job.cached_json)
        photo = job.photo_input.photo
        try:
            return job, detector.detect_frame(photo)
        except UnreadableInputError as error:
            return job, SkippedInput(photo.path.as_posix(), str(error))

    processed: list[_ProcessedPhoto] = []
    jobs = map(create_job, photos)
    for job, result in map_with_prefetch(run_job, jobs, detector.model.engine.workers):
        on_progress(len(processed))
        if isinstance(result, SkippedInput):
            diagnostics.skipped.append(result)
            continue
        if isinstance(result, FrameDetections):
            result = result.store_crops(cache, job.entry_key, frame_index=0)
            cache.write_entry(job.entry_key, PHOTO_CODEC.encode_bytes(result))
        frame = replace(result, source=job.photo_input.photo.path.as_posix())
        processed.append(_ProcessedPhoto(job.photo_input, frame))
        if len(processed) % _PHOTOS_PER_COMMIT == 0:
            cache.commit()
    cache.commit()
    return processed


def _build_recording(group: list[_ProcessedPhoto], camera_priors: CameraPriors) -> Recording:
    if all(item.photo_input.tags.clock_s for item in group):
        group = sorted(group, key=lambda item: item.photo_input.tags.clock_s or 0)
    photos = [item.photo_input for item in group]
    poses = estimate_photo_poses([photo.tags for photo in photos])
    frames = [replace(item.frame, pose=pose) for item, pose in zip(group, poses, strict=True)]
    first = photos[0]
    camera = create_initial_camera(first.photo.size, camera_priors, first.tags.diagonal_fov_deg)
    if any(poses) and camera.is_assumed("pitch_deg"):
        camera = _calibrate_camera(camera, photos)
    return Recording(camera, frames, is_video=False)


def _calibrate_camera(camera: Camera, photos: list[PhotoInput]) -> Camera:
    gray_images = []
    for photo_input in photos[:: math.ceil(len(photos) / _MAX_CALIBRATION_PHOTOS)]:
        with suppress(UnreadableInputError):
            gray_images.append(to_small_gray(photo_input.photo))
    return calibrate_on_photos(camera, gray_images)


def _find_baseline_end(points: np.ndarray, start_index: int, step: int) -> np.ndarray:
    """Return the first of the (N, 2) `points` that is `_BASELINE_M` from the start point.

    The search goes in the direction `step`, 1 or -1, and stops early at a gap in the sequence.
    """
    index = start_index
    while 0 <= index + step < len(points) and abs(index - start_index) < _MAX_BASELINE_PHOTOS:
        if math.dist(points[index], points[index + step]) > MAX_FRAME_SPACING_M:
            break
        index += step
        if math.dist(points[index], points[start_index]) >= _BASELINE_M:
            break
    return points[index]
