"""Calibrating, sampling and running the model on video clips, locally or on a Ray cluster."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from roadscope.calibration.mounting import (
    calibrate_on_photos,
    calibrate_on_video,
    create_initial_camera,
)
from roadscope.calibration.optical_flow import to_small_gray
from roadscope.calibration.priors import CameraPriors
from roadscope.errors import SkippedInput, UnreadableInputError
from roadscope.geometry.camera import Camera, compute_sampling_step_m
from roadscope.gps.loader import read_embedded_fov_deg
from roadscope.inference.model import Model
from roadscope.inference.ray_cluster import Cluster
from roadscope.media.video_frame import VideoFrame
from roadscope.surveying.ingest.sources import VideoInput
from roadscope.surveying.observation.cache import (
    CropStore,
    InferenceCache,
    compute_clip_key,
    format_crop_key,
)
from roadscope.surveying.observation.frame_detector import FrameDetections, FrameDetector
from roadscope.surveying.observation.frame_sampler import FrameSampler
from roadscope.surveying.schema.observations import CLIP_CODEC
from roadscope.surveying.structures.observations import Frame, Pose, Recording
from roadscope.utils.parallel import map_with_prefetch

_EVENT_SAMPLING_INTERVAL_S = 0.3
_MIN_REFERENCE_FRACTION = 1 / 4  # encoders rarely write over three non-reference frames in a row
_MAX_STEP_RATIO = 1.25  # of the distance between reference frames to the sampling step
_TIME_LAPSE_CALIBRATION_FRAMES = 24


class _ClipJob(NamedTuple):
    clip: VideoInput
    entry_key: str


@dataclass
class _CropBuffer:
    """The `CropStore` of a Ray worker, which has no cache and returns its crops to the driver."""

    crops: list[tuple[str, str, bytes]] = field(default_factory=list)

    def add_crop(self, entry_key: str, name: str, jpeg: bytes) -> str:
        self.crops.append((entry_key, name, jpeg))
        return format_crop_key(entry_key, name)


def detect_in_videos(
    clips: Sequence[VideoInput],
    content_hashes: Mapping[str, str],
    camera_priors: CameraPriors,
    detector: FrameDetector,
    cache: InferenceCache,
    cluster: Cluster | None,
    on_progress: Callable[[float], None],
) -> Iterator[tuple[Recording | SkippedInput, bool]]:
    """Yield the result of each clip in order, and whether it was loaded from `cache`.

    `content_hashes` is keyed by source name. `on_progress` receives the time in the current clip.
    """
    jobs = []
    for clip in clips:
        content_hash = content_hashes[clip.video.path.as_posix()]
        key = compute_clip_key(content_hash, clip.trajectory, camera_priors, detector.identity)
        jobs.append((_ClipJob(clip, key), _read_cached_recording(cache, key)))
    task = partial(_process_video_on_worker, camera_priors=camera_priors, conf=detector.conf)
    remote_results = cluster and cluster.map(task, [job for job, cached in jobs if not cached])
    for job, cached in jobs:
        if cached:
            result: Recording | SkippedInput = cached
        elif remote_results:
            result, crop_buffer = next(remote_results)
            for crop in crop_buffer.crops:
                cache.add_crop(*crop)
        else:
            result = _process_video(job, camera_priors, detector, cache, on_progress)
        if isinstance(result, Recording):
            if not cached:
                cache.write_entry(job.entry_key, CLIP_CODEC.encode_bytes(result))
                cache.commit()
            result = _attach_source(result, job.clip)
        yield result, cached is not None


def _read_cached_recording(cache: InferenceCache, entry_key: str) -> Recording | None:
    """Return the cached recording. One with a read error is a miss: the error may be transient."""
    cached_json = cache.read_entry(entry_key)
    recording = CLIP_CODEC.decode_bytes(cached_json) if cached_json else None
    return None if recording and recording.error_message else recording


def _attach_source(recording: Recording, clip: VideoInput) -> Recording:
    """Return `recording` with the name and the timing of `clip`, which the cache does not hold."""
    source = clip.video.path.as_posix()
    return replace(
        recording,
        frames=[replace(frame, source=source) for frame in recording.frames],
        start_s=clip.start_s,
        duration_s=clip.real_duration_s,
        speed_up=clip.speed_up,
    )


def _process_video_on_worker(
    model: Model, job: _ClipJob, camera_priors: CameraPriors, conf: float | None
) -> tuple[Recording | SkippedInput, _CropBuffer]:
    detector, crop_buffer = FrameDetector(model, conf), _CropBuffer()
    return _process_video(job, camera_priors, detector, crop_buffer, lambda _: None), crop_buffer


def _process_video(
    job: _ClipJob,
    camera_priors: CameraPriors,
    detector: FrameDetector,
    crop_store: CropStore,
    on_progress: Callable[[float], None],
) -> Recording | SkippedInput:
    """Return the clip's recording, which ends early and has an error message if decoding fails."""
    clip = job.clip
    try:
        camera = _calibrate_camera(clip, camera_priors)
    except UnreadableInputError as error:
        return SkippedInput(clip.video.path.as_posix(), str(error))
    max_interval_s = _EVENT_SAMPLING_INTERVAL_S if detector.has_event_classes else math.inf
    sampler = FrameSampler(camera, clip.trajectory, max_interval_s)

    def detect_sample(sample: tuple[VideoFrame, Pose]) -> FrameDetections:
        image, pose = sample
        return detector.detect_frame(image, camera, round(image.time_s, 3), pose)

    frames: list[Frame] = []
    error_message = None
    try:
        video_frames = _read_frames(clip, camera, skip_stops=not detector.has_event_classes)
        samples = sampler.sample_frames(video_frames)
        for detections in map_with_prefetch(detect_sample, samples, detector.model.engine.workers):
            frames.append(detections.store_crops(crop_store, job.entry_key, len(frames)))
            on_progress(detections.frame.time_s or 0)
    except UnreadableInputError as error:
        error_message = str(error)
    return Recording(camera, frames, end_pose=sampler.odometry_pose, error_message=error_message)


def _calibrate_camera(clip: VideoInput, camera_priors: CameraPriors) -> Camera:
    video = clip.video
    size = next(video.read_frames()).size
    camera = create_initial_camera(size, camera_priors, read_embedded_fov_deg(video.path))
    camera = calibrate_on_video(camera, video, clip.trajectory)
    if clip.speed_up > 1 and camera.is_assumed("pitch_deg"):  # a time-lapse has no usable flow
        frame_pairs = video.sample_frame_pairs(_TIME_LAPSE_CALIBRATION_FRAMES, evenly=True)
        camera = calibrate_on_photos(camera, [to_small_gray(frame) for frame, _ in frame_pairs])
    return camera


def _read_frames(clip: VideoInput, camera: Camera, skip_stops: bool) -> Iterator[VideoFrame]:
    """Decode `clip`, but only its reference frames if those are dense enough for the sampler."""
    video, trajectory = clip.video, clip.trajectory
    reference_interval_s = 1 / (_MIN_REFERENCE_FRACTION * float(video.frame_rate))
    reference_only = trajectory is not None and trajectory.is_step_within(
        reference_interval_s, compute_sampling_step_m(camera) * _MAX_STEP_RATIO
    )
    stops_s = trajectory.find_stops_s() if trajectory and skip_stops else []
    return video.read_frames(reference_only=reference_only, skip_intervals_s=stops_s)
