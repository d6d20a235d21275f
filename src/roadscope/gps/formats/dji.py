"""The telemetry in DJI's SRT subtitle files."""

import re
from itertools import batched

from roadscope.gps.track import Fix, Track, TrackClock

_MAX_FIX_INTERVAL_S = 1.5  # a position that repeats for longer means that the drone is hovering
_NUMBER = r"\s*(-?\d+(?:\.\d+)?)"
_CUE_START = re.compile(r"(\d{1,3}):(\d\d):(\d\d)[,.](\d{3})\s*-->")
_LATITUDE = re.compile(rf"latitude\s*:{_NUMBER}")
_LONGITUDE = re.compile(rf"longt?itude\s*:{_NUMBER}")  # some firmware misspells it
_LON_LAT = re.compile(rf"(?:GPS|RTK)\s*\({_NUMBER}\s*,{_NUMBER}")


def parse_dji(text: str) -> Track:
    fixes = []
    for *time_fields, cue in batched(_CUE_START.split(text)[1:], 5, strict=True):
        hours, minutes, seconds, milliseconds = map(int, time_fields)
        time_s = 3600 * hours + 60 * minutes + seconds + milliseconds / 1000
        if (lat := _LATITUDE.search(cue)) and (lon := _LONGITUDE.search(cue)):
            fixes.append(Fix(time_s, float(lon[1]), float(lat[1])))
        elif lon_lat := _LON_LAT.search(cue):
            fixes.append(Fix(time_s, float(lon_lat[1]), float(lon_lat[2])))
    # Each frame's cue repeats the latest fix, so only the first occurrence has the fix's time.
    distinct_fixes = fixes[:1]
    for fix in fixes[1:]:
        previous = distinct_fixes[-1]
        has_moved = (fix.lon, fix.lat) != (previous.lon, previous.lat)
        if has_moved or fix.time_s - previous.time_s > _MAX_FIX_INTERVAL_S:
            distinct_fixes.append(fix)
    return Track.from_fixes(distinct_fixes, TrackClock.VIDEO)
