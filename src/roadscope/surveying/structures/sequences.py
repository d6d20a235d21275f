"""Sequences of consecutive frames, with their cameras and poses."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from roadscope.geometry.camera import Camera
from roadscope.geometry.route import Route
from roadscope.surveying.structures.observations import Frame

_MAX_FIXED_CAMERA_DRIFT_M = 2.0


@dataclass(frozen=True, slots=True)
class PosedFrame:
    """A frame with its camera and pose. `point` is (2,), in meters in its sequence's plane."""

    frame: Frame
    camera: Camera
    point: np.ndarray
    bearing_rad: float


@dataclass(frozen=True, eq=False)
class FrameSequence:
    """Consecutive frames along one route. A sequence can span several clips."""

    is_video: bool
    is_located: bool  # its points are in the survey's map projection
    has_bearings: bool
    posed_frames: list[PosedFrame] = field(default_factory=list)

    @cached_property
    def route(self) -> Route:
        points = [posed.point for posed in self.posed_frames]
        bearings_rad = [posed.bearing_rad for posed in self.posed_frames]
        return Route(np.array(points), np.array(bearings_rad))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether this is a video whose camera never moved, so its pitch could not be estimated."""
        if not (self.is_video and self.posed_frames[0].camera.is_assumed("pitch_deg")):
            return False
        drift_m = np.ptp([posed.point for posed in self.posed_frames], axis=0).max()
        return bool(drift_m < _MAX_FIXED_CAMERA_DRIFT_M)

    @cached_property
    def elapsed_s(self) -> list[float]:
        """The time of each frame, on a clock that continues across clip boundaries."""
        times_s, offset_s = [self.posed_frames[0].frame.time_s or 0], 0.0
        for previous, current in pairwise(self.posed_frames):
            if current.frame.source != previous.frame.source:
                offset_s = times_s[-1] + (times_s[-1] - times_s[max(0, len(times_s) - 2)]) / 2
            times_s.append(offset_s + (current.frame.time_s or 0))
        return times_s

    def is_measurable(self, posed_frame: PosedFrame) -> bool:
        """Return whether the camera of `posed_frame` is known well enough to report dimensions.

        An assumed height is accepted only in a located sequence, where positions require one.
        """
        camera = posed_frame.camera
        return not camera.is_assumed("pitch_deg") and (
            self.is_located or not camera.is_assumed("height_m")
        )
