"""Finding a dashcam's duplicate clips: rear and cabin views, and low-resolution previews."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from roadscope.errors import UnreadableInputError
from roadscope.media.video import Video
from roadscope.surveying.ingest.timestamps import read_camera_timestamp

_TIME_TOLERANCE_S = 2.5
_THUMBNAIL_SIZE = (32, 18)
_MAX_RELATIVE_DIFFERENCE = 0.6
# The file name suffixes of BlackVue, Viofo, Nextbase, Thinkware, 70mai, Vantrue and Tesla.
_FRONT_SUFFIX = re.compile(r"(?<![a-z])(front|[nepm]?f[hl]?)$")
_SECONDARY_WORDS = "rear|back|cabin|interior|inside"
_SECONDARY_SUFFIX = re.compile(
    rf"(?<![a-z])({_SECONDARY_WORDS}|[nepm]?[ri][hl]?|b|(left|right)_(repeater|pillar))$"
)
_CHANNEL_LETTER_NAME = re.compile(r"(\d{8}_\d{6}.*_)([abc])")  # channel "a" is the front camera


def find_duplicate_clips(videos: Sequence[Video]) -> dict[Path, Path]:
    """Map the path of each duplicate in `videos` to the path of the clip that is used instead."""
    videos_by_bucket = defaultdict(list)
    for video in videos:
        videos_by_bucket[_compute_time_bucket(video)].append(video)
    duplicates = {}
    for video in videos:
        has_timestamp, bucket = _compute_time_bucket(video)
        primaries = [
            candidate
            for offset in (-1, 0, 1)
            for candidate in videos_by_bucket.get((has_timestamp, bucket + offset), [])
            if _get_priority(candidate) > _get_priority(video) and _is_duplicate(video, candidate)
        ]
        if primaries:
            duplicates[video.path] = max(primaries, key=_get_priority).path
    return duplicates


def _compute_time_bucket(video: Video) -> tuple[bool, int]:
    """Return whether `video` has a timestamp, and the bucket of that or else of its duration.

    Duplicates fall into the same bucket or into adjacent ones.
    """
    timestamp = read_camera_timestamp(video)
    time_s = timestamp.clock_s if timestamp else video.duration_s
    return timestamp is not None, int(time_s // _TIME_TOLERANCE_S)


def _is_secondary_camera(video: Video) -> bool:
    """Return whether the path of `video` names a rear, side or cabin camera."""
    stem, directory_name = video.path.stem.lower(), video.path.parent.name.lower()
    channel_match = _CHANNEL_LETTER_NAME.fullmatch(stem)
    return bool(
        _SECONDARY_SUFFIX.search(stem)
        or re.fullmatch(_SECONDARY_WORDS, directory_name)
        or (channel_match and channel_match[2] != "a")
    )


def _get_priority(video: Video) -> tuple[bool, int]:
    return not _is_secondary_camera(video), video.pixel_count


def _is_duplicate(video: Video, primary: Video) -> bool:
    timestamps = map(read_camera_timestamp, (video, primary))
    clock_times_s = [timestamp.clock_s for timestamp in timestamps if timestamp]
    duration_difference_s = abs(video.duration_s - primary.duration_s)
    if max(duration_difference_s, np.ptp(clock_times_s or [0])) > _TIME_TOLERANCE_S:
        return False
    if not _is_secondary_camera(video) or _is_secondary_camera(primary):
        return _has_same_content(video, primary)
    stem, primary_stem = video.path.stem.lower(), primary.path.stem.lower()
    is_front = bool(
        _FRONT_SUFFIX.search(primary_stem) or _CHANNEL_LETTER_NAME.fullmatch(primary_stem)
    )
    base_name = _SECONDARY_SUFFIX.sub("", stem).rstrip("_- ")
    has_same_base_name = _FRONT_SUFFIX.sub("", primary_stem).rstrip("_- ") == base_name
    # Without timestamps, high_street and high_street_back may be an outbound and a return trip.
    return (is_front or has_same_base_name) if clock_times_s else (is_front and has_same_base_name)


def _has_same_content(video: Video, primary: Video) -> bool:
    """Compare how each clip changes between two times, since thumbnails of any roads are close."""

    def compute_change(clip: Video) -> np.ndarray:
        late, early = (
            clip.read_frame_at(primary.duration_s * fraction).read_pixels(_THUMBNAIL_SIZE)
            for fraction in (0.6, 0.25)
        )
        return late.astype(float) - early

    try:
        change, primary_change = compute_change(video), compute_change(primary)
    except UnreadableInputError:
        return False
    difference = np.linalg.norm(change - primary_change)
    return bool(difference < _MAX_RELATIVE_DIFFERENCE * np.linalg.norm(primary_change))
