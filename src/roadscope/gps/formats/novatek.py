"""The telemetry of Novatek dashcams, such as Viofo's: one GPS block per second of video."""

import re
import struct
from contextlib import suppress
from datetime import datetime
from typing import BinaryIO

from roadscope.gps.track import Fix, Track, to_epoch_s

# Hour, minute, second, year, month, day; "A" for a lock; the hemispheres; latitude and longitude.
# The record's offset in the block depends on the firmware.
_RECORD = re.compile(rb"(.{24})A([NS])([EW]).(.{8})", re.DOTALL)
_MAX_SEARCH_BYTES = 256


def read_novatek(file: BinaryIO, gps_box: bytes) -> Track:
    """Read the blocks of `file` that `gps_box` lists: after eight bytes, each offset and size."""
    fixes, sync_points = [], []
    entries = gps_box[8 : len(gps_box) // 8 * 8]
    for time_s, (offset, size) in enumerate(struct.iter_unpack(">II", entries)):
        file.seek(offset)
        block = file.read(min(size, _MAX_SEARCH_BYTES))
        record = _RECORD.search(block, 12) if block[4:12] == b"freeGPS " else None
        if record is None:
            continue
        time_data, north_south, east_west, position_data = record.groups()
        lat, lon = map(_to_decimal_degrees, struct.unpack("<ff", position_data))
        fixes.append(
            Fix(time_s, lon if east_west == b"E" else -lon, lat if north_south == b"N" else -lat)
        )
        hour, minute, second, year, month, day = struct.unpack("<6I", time_data)
        with suppress(ValueError, OverflowError):
            timestamp = datetime(2000 + year % 2000, month, day, hour, minute, second)
            sync_points.append((time_s, to_epoch_s(timestamp)))
    return Track.from_video(fixes, sync_points)


def _to_decimal_degrees(degrees_minutes: float) -> float:
    """Convert a value of the form DDDMM.MMMM."""
    return degrees_minutes // 100 + degrees_minutes % 100 / 60
