"""A survey and its records. A record's fields are its columns, in order; None means unknown."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

import shapely

from roadscope.boxes import Box
from roadscope.geometry.camera import Camera
from roadscope.labels import is_asset
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.observations import FrameKey
from roadscope.surveying.structures.options import Rating


# Records hold the plain values of these enums, as they do after being read from a file.
class Condition(StrEnum):
    GOOD = "good"
    FAIR = "fair"
    POOR = "poor"
    UNSURVEYED = "unsurveyed"


class Direction(StrEnum):
    """The direction of travel, relative to the direction in which a road's chainage increases."""

    FORWARD = "forward"
    REVERSE = "reverse"

    @classmethod
    def from_is_forward(cls, is_forward: bool) -> Direction:
        return cls.FORWARD if is_forward else cls.REVERSE


class ReviewStatus(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    CORRECTED = "corrected"
    ADDED = "added"


def round_box(box: Box) -> Box:
    """Return `box` at the precision of a record, which is 0.1 pixels."""
    x1, y1, x2, y2 = box
    return round(x1, 1), round(y1, 1), round(x2, 1), round(y2, 1)


@dataclass(frozen=True, kw_only=True, slots=True)
class Defect:
    """The record of a defect, an event or an asset. Its `label` determines which it is.

    `source`, `time_s` and `box` identify its representative observation, which `photo` shows.
    """

    id: str
    label: str
    score: float
    lat: float | None = None
    lon: float | None = None
    length_m: float | None = None
    width_m: float | None = None
    area_m2: float | None = None
    sightings: int  # the number of frames in which it was observed
    source: str
    time_s: float | None
    photo: str | None = None  # the path of its crop, relative to the survey directory
    position_error_m: float | None = None
    passes: int = 1
    segment_id: str | None = None
    road_id: str | None = None
    chainage_m: float | None = None
    direction: str | None = None  # a `Direction`
    box_x1: float
    box_y1: float
    box_x2: float
    box_y2: float
    start_s: float | None = None
    end_s: float | None = None
    review: str | None = None  # a `ReviewStatus`

    @property
    def box(self) -> Box:
        return self.box_x1, self.box_y1, self.box_x2, self.box_y2

    @property
    def frame_key(self) -> FrameKey:
        return self.source, self.time_s

    @property
    def geometry(self) -> shapely.Point | None:
        return None if self.lat is None else shapely.Point(self.lon, self.lat)

    def replace_photo(self, photo: str | None, frame_key: FrameKey, box: Box) -> Defect:
        """Return a copy that is represented by `photo`, the crop of `box` in that frame."""
        source, time_s = frame_key
        x1, y1, x2, y2 = round_box(box)
        return replace(
            self,
            photo=photo,
            source=source,
            time_s=time_s,
            box_x1=x1,
            box_y1=y1,
            box_x2=x2,
            box_y2=y2,
        )


@dataclass(frozen=True, kw_only=True, slots=True)
class Segment:
    """The part of a road between two chainages, with its condition."""

    id: str
    road_id: str
    from_m: float
    to_m: float
    coverage: float = 0.0
    cracked_pct: float | None = None
    potholes: int | None = None
    condition: str = Condition.UNSURVEYED.value
    longitudinal_m: float | None = None
    transverse_m: float | None = None
    alligator_m2: float | None = None
    direction: str | None = None  # a `Direction`, or "forward and reverse"
    road_name: str | None = None
    geometry: shapely.LineString


@dataclass(frozen=True, kw_only=True, slots=True)
class TrackLine:
    """The camera's path during one clip, or through one sequence of photos."""

    source: str
    from_s: float | None
    to_s: float | None
    length_m: float
    geometry: shapely.LineString


@dataclass(frozen=True)
class Survey:
    """The result of a survey. All geometry is in longitude and latitude (WGS 84)."""

    defects: list[Defect] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    track: list[TrackLine] = field(default_factory=list)
    cameras: dict[str, Camera] = field(default_factory=dict)  # by each recording's first source
    rating: Rating = field(default_factory=Rating)
    remarks: Diagnostics = field(default_factory=Diagnostics)
    simulated: bool = False
    assets: list[Defect] = field(default_factory=list)


def split_records(records: Iterable[Defect]) -> tuple[list[Defect], list[Defect]]:
    """Return the defects and the assets among `records`, each in their original order."""
    defects: list[Defect] = []
    assets: list[Defect] = []
    for record in records:
        (assets if is_asset(record.label) else defects).append(record)
    return defects, assets
