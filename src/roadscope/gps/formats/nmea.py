"""NMEA 0183 logs, and BlackVue's `.gps` files, which prefix each line with the camera's time."""

import re
from datetime import date, datetime
from statistics import median

import pynmea2

from roadscope.gps.track import DAY_S, Fix, Track, TrackClock, to_epoch_s, unwrap_midnight

_LINE = re.compile(r"(?:\[(\d{10,14})\])?\s*(\$[A-Z]{2}(?:RMC|GGA),[^$\[\r\n]*)?")
_EPOCH_DATE = date(1970, 1, 1)


def parse_nmea(text: str) -> Track:
    """Parse the RMC sentences in `text`, or else its GGA sentences, which have no date."""
    # Each entry is a fix and the camera's time on its line.
    dated: list[tuple[Fix, float | None]] = []
    undated: list[tuple[Fix, float | None]] = []
    camera_start_s = None
    for camera_time_ms, sentence in filter(any, _LINE.findall(text)):
        camera_time_s = int(camera_time_ms) / 1000 if camera_time_ms else None
        camera_start_s = camera_start_s or camera_time_s
        if fix := _parse_sentence(sentence):
            (dated if fix.time_s >= DAY_S else undated).append((fix, camera_time_s))
    fixes = [fix for fix, _ in dated] or unwrap_midnight([fix for fix, _ in undated])
    clock_offsets_s = [
        fix.time_s - camera_time_s
        for fix, (_, camera_time_s) in zip(fixes, dated or undated, strict=True)
        if camera_time_s is not None
    ]
    if camera_start_s is None or not clock_offsets_s:
        return Track.from_fixes(fixes, TrackClock.UTC if dated else TrackClock.TIME_OF_DAY)
    start_s = camera_start_s + median(clock_offsets_s)
    relative_fixes = (fix._replace(time_s=fix.time_s - start_s) for fix in fixes)
    return Track.from_fixes(relative_fixes, TrackClock.VIDEO, start_s if dated else None)


def _parse_sentence(sentence: str) -> Fix | None:
    """Return the fix, or None if `sentence` has no lock, a bad checksum or a missing field."""
    try:
        message = pynmea2.parse(sentence.strip())
        if not message.is_valid or not message.lat or not message.lon:
            return None
        day = message.datestamp if message.sentence_type == "RMC" else _EPOCH_DATE
        timestamp = datetime.combine(day, message.timestamp)
        return Fix(to_epoch_s(timestamp), message.longitude, message.latitude)
    except ValueError, TypeError, AttributeError:
        return None
