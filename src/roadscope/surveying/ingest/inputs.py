"""Finding, opening and geotagging all inputs of a survey."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from roadscope.errors import RoadscopeError, SkippedInput, UnreadableInputError
from roadscope.gps.loader import read_track
from roadscope.gps.track import Track
from roadscope.media.discovery import find_inputs, is_video
from roadscope.media.video import Video
from roadscope.surveying.ingest.duplicate_clips import find_duplicate_clips
from roadscope.surveying.ingest.geotag_photos import geotag_photos, open_photo_inputs
from roadscope.surveying.ingest.geotag_videos import geotag_videos
from roadscope.surveying.ingest.sources import PhotoInput, VideoInput
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.options import ClockOptions
from roadscope.utils.files import compute_content_hash


@dataclass(frozen=True)
class SurveyInputs:
    """The opened and geotagged inputs, before inference."""

    clips: list[VideoInput]
    photos: list[PhotoInput]
    sources: dict[str, str]  # source name by content hash, including the duplicate clips


def load_inputs(
    input_paths: Sequence[Path],
    gps_path: Path | None,
    clock_options: ClockOptions,
    diagnostics: Diagnostics,
) -> SurveyInputs:
    """Open the files and directories in `input_paths`, and add what is skipped to `diagnostics`."""
    input_files = find_inputs(input_paths)
    diagnostics.skipped += input_files.skipped
    track = _read_explicit_track(gps_path) if gps_path else None
    paths_by_hash = _index_by_content(input_files.files, diagnostics)
    videos = _open_videos(filter(is_video, paths_by_hash.values()), diagnostics)
    photo_hashes = {path: key for key, path in paths_by_hash.items() if not is_video(path)}
    photos = open_photo_inputs(photo_hashes, diagnostics)
    try:
        if track:
            photos = geotag_photos(photos, track, clock_options)
    except RoadscopeError as error:
        if not videos:
            raise
        diagnostics.skipped.append(SkippedInput("the GPS track of the photos", str(error)))
    opened_paths = {video.path for video in videos} | {item.photo.path for item in photos}
    sources = {key: path.as_posix() for key, path in paths_by_hash.items() if path in opened_paths}
    videos = _drop_duplicate_clips(videos, diagnostics)
    return SurveyInputs(geotag_videos(videos, track, clock_options, diagnostics), photos, sources)


def _read_explicit_track(gps_path: Path) -> Track:
    try:
        return read_track(gps_path)
    except UnreadableInputError as error:
        raise RoadscopeError(f"The GPS file {gps_path} cannot be used: {error}.") from None


def _index_by_content(paths: Iterable[Path], diagnostics: Diagnostics) -> dict[str, Path]:
    """Return the first of `paths` with each content hash."""
    paths_by_hash: dict[str, Path] = {}
    for path in paths:
        try:
            # Empty files are keyed by path, so that each is reported as empty and not as a copy.
            key = compute_content_hash(path) if path.stat().st_size else str(path)
        except OSError as error:
            diagnostics.skipped.append(SkippedInput(path.as_posix(), error.strerror or str(error)))
            continue
        if (first_path := paths_by_hash.setdefault(key, path)) is not path:
            diagnostics.notes.append(f"{path} is a copy of {first_path}, and was used once.")
    return paths_by_hash


def _open_videos(paths: Iterable[Path], diagnostics: Diagnostics) -> list[Video]:
    videos = []
    for path in paths:
        try:
            videos.append(Video(path))
        except UnreadableInputError as error:
            diagnostics.skipped.append(SkippedInput(path.as_posix(), str(error)))
    return videos


def _drop_duplicate_clips(videos: list[Video], diagnostics: Diagnostics) -> list[Video]:
    if duplicates := find_duplicate_clips(videos):
        duplicate_path, primary_path = next(iter(duplicates.items()))
        diagnostics.notes.append(
            "Clips skipped as a second camera's view or a low-resolution copy of another clip: "
            f"{len(duplicates):,}, such as {duplicate_path}, which duplicates {primary_path}."
        )
    return [video for video in videos if video.path not in duplicates]
