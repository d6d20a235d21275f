"""Finding a video's GPS track when the user passes none."""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

from roadscope.errors import SkippedInput, UnreadableInputError
from roadscope.gps.loader import TRACK_PARSERS, read_embedded_track, read_track
from roadscope.gps.track import Track, TrackClock
from roadscope.media.discovery import is_video
from roadscope.surveying.structures.diagnostics import Diagnostics

_LOG_SUFFIXES = (".gpx", ".nmea", ".nma")


class _DirectoryIndex(NamedTuple):
    track_paths_by_stem: dict[str, list[Path]]
    log_paths: tuple[Path, ...]  # the tracks that are not a sidecar of any video


class TrackFinder:
    """Finds the tracks of videos. Videos that share a track file get the same `Track` object."""

    def __init__(self, diagnostics: Diagnostics) -> None:
        self._diagnostics = diagnostics
        self._get_track = cache(self._try_read_track)
        self._get_directory_index = cache(_index_directory)
        self._get_merged_logs = cache(self._merge_logs)
        self._sidecar_ids: set[int] = set()

    def find_track(self, video_path: Path) -> Track | None:
        """Return the video's sidecar, or else its embedded track, or else its directory's logs."""
        index = self._get_directory_index(video_path.parent)
        for stem in _list_sidecar_stems(video_path):
            for sidecar_path in index.track_paths_by_stem.get(stem, []):
                if track := self._get_track(sidecar_path):
                    self._sidecar_ids.add(id(track))
                    return track
        try:
            if track := read_embedded_track(video_path):
                return track
        except UnreadableInputError as error:
            self._diagnostics.notes.append(f"{video_path} has no usable embedded GPS: {error}.")
        return self._get_merged_logs(index.log_paths)

    def is_sidecar(self, track: Track) -> bool:
        """Return whether `find_track` read `track` from a file that is named after a video."""
        return id(track) in self._sidecar_ids

    def _merge_logs(self, log_paths: tuple[Path, ...]) -> Track | None:
        tracks = [track for track in map(self._get_track, log_paths) if track]
        if len(tracks) == 1:
            return tracks[0]
        utc_tracks = [track for track in tracks if track.clock == TrackClock.UTC]
        return Track.from_tracks(utc_tracks) if utc_tracks else None

    def _try_read_track(self, path: Path) -> Track | None:
        try:
            return read_track(path)
        except UnreadableInputError as error:
            if path.suffix.lower() != ".srt":  # most subtitle files hold no positions
                self._diagnostics.skipped.append(SkippedInput(path.as_posix(), str(error)))
            return None


def _list_sidecar_stems(video_path: Path) -> list[str]:
    stem = video_path.stem.lower()
    # BlackVue's front (_NF) and rear (_NR) clips share a sidecar that ends in _N.
    blackvue_stem = re.sub(r"(_[nepm])[fr]$", r"\1", stem)
    return list(dict.fromkeys([stem, video_path.name.lower(), blackvue_stem]))


def _index_directory(directory: Path) -> _DirectoryIndex:
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    track_paths_by_stem = defaultdict(list)
    for path in paths:
        if path.suffix.lower() in TRACK_PARSERS:
            track_paths_by_stem[path.stem.lower()].append(path)
    sidecar_stems = {stem for path in paths if is_video(path) for stem in _list_sidecar_stems(path)}
    log_paths = tuple(
        path
        for path in paths
        if path.suffix.lower() in _LOG_SUFFIXES and path.stem.lower() not in sidecar_stems
    )
    return _DirectoryIndex(track_paths_by_stem, log_paths)
