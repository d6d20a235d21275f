"""The camera parameters that the user supplies."""

from pydantic import Field

from roadscope.config import Settings


class CameraPriors(Settings):
    """The `camera` option of a survey. A parameter that is None is estimated, or else assumed."""

    height_m: float | None = Field(None, ge=0.2, le=200)
    pitch_deg: float | None = Field(None, ge=-30, le=90)
    hfov_deg: float | None = Field(None, ge=10, le=170)
    yaw_deg: float | None = Field(None, ge=-180, le=180)
    bonnet: float = Field(0, ge=0, le=0.6)  # the fraction of the image height that the hood hides
