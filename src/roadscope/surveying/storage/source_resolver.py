"""Locating the source files of a survey, and decoding full frames from them on demand."""

from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath

import numpy as np

from roadscope.errors import RoadscopeError, UnreadableInputError
from roadscope.media.directories import walk_files
from roadscope.media.discovery import is_video
from roadscope.media.export import ExportPixels, read_export_pixels
from roadscope.media.image_file import Photo
from roadscope.media.image_source import ImageSource
from roadscope.media.video import Video
from roadscope.surveying.structures.metadata import SurveyMetadata
from roadscope.surveying.structures.observations import FrameKey
from roadscope.utils.files import compute_content_hash

_CACHED_FRAME_COUNT = 8


def list_source_roots(survey_directory: Path, metadata: SurveyMetadata) -> list[Path]:
    """Return the directories against which a survey's relative paths are resolved, in order."""
    return [survey_directory / metadata.source_root, Path(), survey_directory]


class SourceResolver:
    """Resolves source names to files that have the content hash that the survey stores.

    A source that is not at its stored path is searched by file name under `search_directory`.
    """

    def __init__(
        self, survey_directory: Path, metadata: SurveyMetadata, search_directory: Path | None = None
    ) -> None:
        self._source_hashes = metadata.source_hashes
        self._roots = list_source_roots(survey_directory, metadata)
        self._search_directory = search_directory
        self._resolved_paths: dict[str, Path] = {}
        self._open_cached_frame = lru_cache(_CACHED_FRAME_COUNT)(self._open_frame)

    def find_path(self, source: str) -> Path:
        """Return the file of `source`, or raise `RoadscopeError` if it is missing or changed."""
        if source not in self._resolved_paths:
            self._resolved_paths[source] = self._search_path(source)
        return self._resolved_paths[source]

    def read_frame(self, frame_key: FrameKey, max_size: int | None = None) -> ExportPixels:
        """Return the frame as RGB of shape (height, width, 3), with no edge above `max_size`."""
        try:
            image = self._open_cached_frame(frame_key)
            downscale_factor = max(1, max(image.size) / (max_size or np.inf))
            width, height = (round(length / downscale_factor) for length in image.size)
            return read_export_pixels(image, (width, height))
        except (UnreadableInputError, OSError) as error:
            source, _ = frame_key
            raise RoadscopeError(f"{source} cannot be read: {error}.") from None

    def _open_frame(self, frame_key: FrameKey) -> ImageSource:
        source, time_s = frame_key
        path = self.find_path(source)
        return Video(path).read_frame_at(time_s or 0) if is_video(path) else Photo(path)

    def _search_path(self, source: str) -> Path:
        moved_paths = self._search_paths_by_name.get(PurePosixPath(source).name, [])
        for path in (*(root / source for root in self._roots), *moved_paths):
            if path.is_file() and compute_content_hash(path) == self._source_hashes.get(source):
                return path
        raise RoadscopeError(
            f"{source} has moved or changed since it was surveyed. Pass the directory that holds "
            "the recordings as sources (--sources)."
        )

    @cached_property
    def _search_paths_by_name(self) -> dict[str, list[Path]]:
        paths_by_name: dict[str, list[Path]] = {}
        for path in walk_files(self._search_directory) if self._search_directory else []:
            paths_by_name.setdefault(path.name, []).append(path)
        return paths_by_name
