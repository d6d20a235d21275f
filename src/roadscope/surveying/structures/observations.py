"""The frames and detections of one clip or one set of photos, as the inference cache holds them."""

from dataclasses import dataclass, field

from roadscope.boxes import Box
from roadscope.geometry.camera import Camera

MAX_FRAME_SPACING_M = 50.0  # frames that are farther apart are not consecutive

FrameKey = tuple[str, float | None]  # (source, time_s)


@dataclass(frozen=True, slots=True)
class GeoPose:
    """A camera position from GPS, in WGS 84 degrees."""

    lon: float
    lat: float
    bearing_rad: float | None  # None only for an isolated photo without a compass reading


@dataclass(frozen=True, slots=True)
class OdometryPose:
    """A camera position from visual odometry, relative to the pose at which odometry started."""

    x_m: float
    y_m: float
    bearing_rad: float


type Pose = GeoPose | OdometryPose


@dataclass(frozen=True, slots=True)
class Observation:
    """One detection in one frame. `box` is in pixels of the full frame."""

    label: str
    score: float
    box: Box
    is_confident: bool = True  # if False, it can only confirm a confident observation
    crop_key: str | None = None  # of its crop in the inference cache
    is_drawn: bool = False  # by a reviewer


@dataclass(frozen=True, slots=True)
class Frame:
    """A sampled video frame, or a photo, whose `time_s` is None."""

    source: str
    time_s: float | None
    pose: Pose | None
    observations: list[Observation] = field(default_factory=list)
    rejection_reason: str | None = None  # None if the frame is usable for rating the road

    @property
    def key(self) -> FrameKey:
        return self.source, self.time_s


@dataclass(frozen=True)
class Recording:
    """The frames of one clip, or of one camera's photos."""

    camera: Camera
    frames: list[Frame]
    is_video: bool = True
    end_pose: Pose | None = None  # of the last decoded frame, even if it was not sampled
    start_s: float | None = None  # on a clock that all recordings share
    duration_s: float = 0.0  # in real time
    speed_up: float = 1.0  # real seconds per second of video
    error_message: str | None = None  # why decoding stopped early
