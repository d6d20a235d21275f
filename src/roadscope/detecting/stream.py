"""Streaming inference, which overlaps decoding with the network's forward passes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from roadscope.boxes import Detection
from roadscope.errors import SkippedInput, UnreadableInputError
from roadscope.inference.model import Model
from roadscope.media.discovery import is_video
from roadscope.media.image_source import ArrayImage, ImageSource
from roadscope.media.live import LiveSource
from roadscope.utils.parallel import map_with_prefetch

if TYPE_CHECKING:
    from roadscope.media.video_frame import VideoFrame


@dataclass(frozen=True)
class FrameResult:
    """A model's results for one photo, video frame or array."""

    source: str | None  # None for an array
    frame: int | None  # index in the video; None for a photo or an array
    time_s: float | None
    width: int
    height: int
    detections: list[Detection]
    mask: np.ndarray | None = field(default=None, repr=False)  # as in `Prediction`
    share_done: float = field(default=1.0, repr=False)  # as `FrameJob.progress`
    categories: dict[str, float] = field(default_factory=dict)  # as in `Prediction`

    def to_record(self, mask_file: str | None = None) -> dict[str, Any]:
        """Return this result's JSON object for `detections.jsonl`, with `mask_file` as `mask`."""
        record = {
            "source": self.source,
            "frame": self.frame,
            "time_s": self.time_s and round(self.time_s, 4),
            "width": self.width,
            "height": self.height,
            "mask": mask_file,
            "detections": [
                {
                    "label": detection.label,
                    "score": round(detection.score, 4),
                    "box": [round(coordinate, 1) for coordinate in detection.box],
                }
                for detection in self.detections
            ],
        }
        if not self.categories:
            return record
        probabilities = {name: round(value, 4) for name, value in self.categories.items()}
        return record | {"category": next(iter(probabilities)), "categories": probabilities}


@dataclass(frozen=True)
class FrameJob:
    """One image to process. A worker thread calls `open_image`, so files are read in parallel."""

    open_image: Callable[[], ImageSource]
    source: str | None = None
    frame_index: int | None = None
    time_s: float | None = None
    progress: float = 1.0  # fraction of the file, or elapsed seconds of a timed live source


def create_jobs(
    inputs: Iterable[Path | np.ndarray | LiveSource],
    model: Model,
    live_duration_s: float | None = None,
) -> Iterator[FrameJob | SkippedInput]:
    """Yield a job for each image in `inputs`, and a `SkippedInput` for each unusable input."""
    for item in inputs:
        if isinstance(item, Path) and not is_video(item):
            yield FrameJob(partial(model.open_image, item), item.as_posix())
        elif model.info.inputs != "photo":
            name = "An array" if isinstance(item, np.ndarray) else item.name
            yield SkippedInput(name, "this model reads only photos that have a range image")
        elif isinstance(item, np.ndarray):
            yield FrameJob(partial(ArrayImage, item))
        elif isinstance(item, Path):
            yield from _create_video_jobs(item)
        else:
            yield from _create_live_jobs(item, live_duration_s)


def _create_live_jobs(
    source: LiveSource, duration_s: float | None
) -> Iterator[FrameJob | SkippedInput]:
    frame = None
    try:
        for frame in source.read_frames(duration_s):
            yield _create_frame_job(frame, source.name, frame.time_s if duration_s else 0)
        if frame is None:
            raise UnreadableInputError("no frame was received")
    except UnreadableInputError as error:
        yield SkippedInput(source.name, str(error))


def _create_video_jobs(path: Path) -> Iterator[FrameJob | SkippedInput]:
    from roadscope.media.video import Video  # Runs on photos start faster without FFmpeg.

    source = path.as_posix()
    try:
        video = Video(path)
        for frame in video.read_frames():
            progress = min(1, frame.time_s / video.duration_s) if video.duration_s else 0
            yield _create_frame_job(frame, source, progress)
    except UnreadableInputError as error:
        yield SkippedInput(source, str(error))


def _create_frame_job(frame: VideoFrame, source: str, progress: float) -> FrameJob:
    return FrameJob(lambda: frame, source, frame.index, frame.time_s, progress)


def run_jobs[Output](
    jobs: Iterable[FrameJob | SkippedInput],
    model: Model,
    conf: float | None,
    masks: bool,
    process_result: Callable[[FrameResult, ImageSource], Output],
    prefetch: bool = True,
) -> Iterator[Output | SkippedInput]:
    """Return an iterator over `process_result(result, image)` for each job, in order.

    With `prefetch`, the jobs and `process_result` run on worker threads. Without it, a job is taken
    from `jobs` only after the previous one has finished, so a live source yields its newest frame.
    An unreadable image gives a `SkippedInput`.
    """

    def run_job(job: FrameJob | SkippedInput) -> Output | SkippedInput:
        if isinstance(job, SkippedInput):
            return job
        try:
            image = job.open_image()
            prediction = model.predict(image, conf, masks)
            width, height = image.size
            result = FrameResult(
                source=job.source,
                frame=job.frame_index,
                time_s=job.time_s,
                width=width,
                height=height,
                detections=prediction.detections,
                mask=prediction.mask,
                share_done=job.progress,
                categories=prediction.categories,
            )
            return process_result(result, image)
        except UnreadableInputError as error:
            return SkippedInput(job.source or "", str(error))

    if prefetch:
        return map_with_prefetch(run_job, jobs, model.engine.workers)
    return map(run_job, jobs)
