"""The position, time and field of view in a photo's EXIF tags."""

import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from roadscope.gps.track import is_valid_position, to_epoch_s
from roadscope.media.image_file import open_photo

_FULL_FRAME_DIAGONAL_MM = math.hypot(36, 24)
_MALFORMED_TAG_ERRORS = (KeyError, TypeError, ValueError, ZeroDivisionError, AttributeError)


@dataclass(frozen=True)
class PhotoTags:
    """A photo's EXIF values. A value is None if its tag is missing or malformed."""

    lon_lat: tuple[float, float] | None = None
    bearing_rad: float | None = None
    clock_s: float | None = None  # the camera's local time, interpreted as UTC
    utc_offset_s: float | None = None
    diagonal_fov_deg: float | None = None


def read_photo_tags(path: Path) -> PhotoTags:
    with open_photo(path) as image:
        exif = Image.Image.getexif(image)
        gps_ifd, exif_ifd = exif.get_ifd(IFD.GPSInfo), exif.get_ifd(IFD.Exif)
    lon_lat = bearing_rad = clock_s = utc_offset_s = diagonal_fov_deg = None
    with suppress(*_MALFORMED_TAG_ERRORS):
        lon = _to_decimal_degrees(gps_ifd[GPS.GPSLongitude], gps_ifd.get(GPS.GPSLongitudeRef, "E"))
        lat = _to_decimal_degrees(gps_ifd[GPS.GPSLatitude], gps_ifd.get(GPS.GPSLatitudeRef, "N"))
        if is_valid_position(lon, lat) and gps_ifd.get(GPS.GPSStatus) != "V":  # V is "void"
            lon_lat = (lon, lat)
    with suppress(*_MALFORMED_TAG_ERRORS):
        if 0 <= (bearing_deg := float(gps_ifd[GPS.GPSImgDirection])) <= 360:
            bearing_rad = math.radians(bearing_deg)
    with suppress(*_MALFORMED_TAG_ERRORS):
        timestamp = exif_ifd[Base.DateTimeOriginal].strip("\0 ")
        clock_s = to_epoch_s(datetime.strptime(timestamp, "%Y:%m:%d %H:%M:%S"))
        clock_s += float("0." + exif_ifd.get(Base.SubsecTimeOriginal, "0").strip("\0 "))
    with suppress(*_MALFORMED_TAG_ERRORS):
        offset = datetime.strptime(exif_ifd[Base.OffsetTimeOriginal], "%z").utcoffset()
        utc_offset_s = None if offset is None else offset.total_seconds()
    with suppress(*_MALFORMED_TAG_ERRORS):
        half_angle = math.atan(_FULL_FRAME_DIAGONAL_MM / 2 / exif_ifd[Base.FocalLengthIn35mmFilm])
        diagonal_fov_deg = 2 * math.degrees(half_angle)
    return PhotoTags(lon_lat, bearing_rad, clock_s, utc_offset_s, diagonal_fov_deg)


def _to_decimal_degrees(degrees_minutes_seconds: Any, hemisphere: str) -> float:
    degrees, minutes, seconds = map(float, degrees_minutes_seconds)
    sign = -1 if hemisphere.upper().startswith(("S", "W")) else 1
    return sign * (degrees + minutes / 60 + seconds / 3600)
