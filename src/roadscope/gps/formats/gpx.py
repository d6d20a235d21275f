"""GPX track logs."""

import gpxpy
from gpxpy.gpx import GPXException

from roadscope.errors import UnreadableInputError
from roadscope.gps.track import Fix, Track, to_epoch_s


def parse_gpx(text: str) -> Track:
    if "<!ENTITY" in text:
        raise UnreadableInputError("it declares XML entities, which GPX does not use")
    try:
        document = gpxpy.parse(text.lstrip())
    except (GPXException, ValueError) as error:
        raise UnreadableInputError(f"it is not valid GPX ({error})") from None
    points = [
        point for track in document.tracks for segment in track.segments for point in segment.points
    ]
    if points and not any(point.time for point in points):
        raise UnreadableInputError("its points have no times, which geotagging needs")
    return Track.from_fixes(
        Fix(to_epoch_s(point.time), point.longitude, point.latitude)
        for point in points
        if point.time and point.type_of_gpx_fix != "none"
    )
