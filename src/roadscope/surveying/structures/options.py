"""The validated options of a survey."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from pydantic import Field

from roadscope.calibration.priors import CameraPriors
from roadscope.config import Settings
from roadscope.gps.track import to_epoch_s


class TimestampAnchor(StrEnum):
    """The end of a clip that its timestamp refers to."""

    START = "start"
    END = "end"


class ClockOptions(Settings):
    """The options that synchronize a camera's clock with GPS where the files are ambiguous."""

    utc_offset: float | None = Field(None, ge=-24, le=24)  # hours that the clock is ahead of UTC
    clock_marks: TimestampAnchor | None = None
    video_start: datetime | None = None
    time_lapse: float | None = Field(None, gt=0, le=3000)  # real seconds per second of video

    @property
    def start_utc_s(self) -> float | None:
        """`video_start` as Unix time. If it has no time zone, `utc_offset` applies."""
        if self.video_start is None:
            return None
        offset_h = 0 if self.video_start.tzinfo else self.utc_offset or 0
        return to_epoch_s(self.video_start) - 3600 * offset_h


class Rating(Settings):
    """The segment length and the thresholds of the good, fair and poor conditions."""

    segment_m: float = Field(100, ge=10, le=10_000)
    lane_width_m: float = Field(3.5, ge=1, le=12)
    good_below_pct: float = Field(5, ge=0, le=100)
    poor_above_pct: float = Field(20, ge=0, le=100)
    poor_potholes: float = Field(3, gt=0)  # per 100 m
    min_coverage: float = Field(0.6, gt=0, le=1)


@dataclass(frozen=True, kw_only=True)
class SurveyOptions:
    """The keywords of `survey`, except those that select and run the model."""

    gps_path: Path | None
    roads_path: Path | None
    road_id: str | None
    roads_crs: str | None
    camera_priors: CameraPriors
    clock_options: ClockOptions
    rating: Rating
    formats: tuple[str, ...]
    replace: bool
    simulated: bool
