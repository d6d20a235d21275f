"""The opened video and photo inputs of a survey."""

from dataclasses import dataclass

from roadscope.gps.formats.exif import PhotoTags
from roadscope.gps.trajectory import Trajectory
from roadscope.media.image_file import Photo
from roadscope.media.video import Video


@dataclass
class VideoInput:
    """A clip with its timing and its trajectory. Only `geotag_videos` sets the fields."""

    video: Video
    start_s: float | None = None  # on a clock that all clips share; UTC where that is known
    trajectory: Trajectory | None = None
    speed_up: float = 1.0  # real seconds per second of video

    @property
    def real_duration_s(self) -> float:
        return self.video.duration_s * self.speed_up


@dataclass(frozen=True)
class PhotoInput:
    photo: Photo
    tags: PhotoTags
    content_hash: str
