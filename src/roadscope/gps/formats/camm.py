"""Google's Camera Motion Metadata (CAMM)."""

import struct
from collections.abc import Iterable

from roadscope.gps.formats.mp4 import MetadataPacket
from roadscope.gps.track import Fix, Track, TrackClock

_MINIMAL_GPS_TYPE = 5
_FULL_GPS_TYPE = 6
_MINIMAL_GPS = struct.Struct("<4xdd")  # latitude, longitude
_FULL_GPS = struct.Struct("<4xdidd")  # GPS time, fix type, latitude, longitude
_MIN_FIX_TYPE = 2  # a 2D fix


def parse_camm(packets: Iterable[MetadataPacket]) -> Track:
    fixes = []
    for time_s, _, data in packets:
        record_type = int.from_bytes(data[2:4], "little")
        if record_type == _MINIMAL_GPS_TYPE and len(data) >= _MINIMAL_GPS.size:
            lat, lon = _MINIMAL_GPS.unpack_from(data)
            fixes.append(Fix(time_s, lon, lat))
        elif record_type == _FULL_GPS_TYPE and len(data) >= _FULL_GPS.size:
            _, fix_type, lat, lon = _FULL_GPS.unpack_from(data)
            if fix_type >= _MIN_FIX_TYPE:
                fixes.append(Fix(time_s, lon, lat))
    return Track.from_fixes(fixes, TrackClock.VIDEO)
