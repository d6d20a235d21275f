"""Reading photos' EXIF tags, and geotagging photos from a GPS track."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from roadscope.errors import SkippedInput, UnreadableInputError
from roadscope.gps.formats.exif import read_photo_tags
from roadscope.gps.track import Track, TrackClock
from roadscope.gps.trajectory import Trajectory
from roadscope.media.image_file import Photo
from roadscope.surveying.ingest.clock_sync import CameraTimestamp, resolve_clock_offset
from roadscope.surveying.ingest.sources import PhotoInput
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.options import ClockOptions


def open_photo_inputs(
    content_hashes: dict[Path, str], diagnostics: Diagnostics
) -> list[PhotoInput]:
    """Open each path of `content_hashes`, and add the unreadable ones to `diagnostics`."""
    photos = []
    for path, content_hash in content_hashes.items():
        try:
            photos.append(PhotoInput(Photo(path), read_photo_tags(path), content_hash))
        except UnreadableInputError as error:
            diagnostics.skipped.append(SkippedInput(path.as_posix(), str(error)))
    return photos


def geotag_photos(
    photos: list[PhotoInput], track: Track, clock_options: ClockOptions
) -> list[PhotoInput]:
    """Return `photos`, with a position from `track` for each that has a time but no position."""
    timestamps = {
        index: CameraTimestamp(
            tags.clock_s - (tags.utc_offset_s or 0), has_time_zone=tags.utc_offset_s is not None
        )
        for index, tags in enumerate(photo.tags for photo in photos)
        if tags.clock_s and not tags.lon_lat
    }
    if not timestamps or track.clock == TrackClock.VIDEO:
        return photos
    if clock_options.start_utc_s:
        first_clock_s = min(timestamp.clock_s for timestamp in timestamps.values())
        correction_s = clock_options.start_utc_s - first_clock_s
        timestamps = {
            index: CameraTimestamp(timestamp.clock_s + correction_s, has_time_zone=True)
            for index, timestamp in timestamps.items()
        }
    hypothesis = resolve_clock_offset(list(timestamps.values()), track, clock_options)
    trajectory = Trajectory(track, track.times_s[0], float(np.ptp(track.times_s)))
    geotagged = list(photos)
    for index, timestamp in timestamps.items():
        elapsed_s = hypothesis.compute_start_s(timestamp, track) - track.times_s[0]
        if position := trajectory.get_position(elapsed_s):
            tags = replace(photos[index].tags, lon_lat=(position.lon, position.lat))
            geotagged[index] = replace(photos[index], tags=tags)
    return geotagged
