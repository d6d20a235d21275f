"""Expanding the user's input paths into a list of photos and videos."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from roadscope.errors import RoadscopeError, SkippedInput
from roadscope.media.directories import walk_files
from roadscope.media.image_file import PHOTO_SUFFIXES

VIDEO_SUFFIXES = {
    *(".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".ts", ".mts", ".m2ts"),
    *(".mpg", ".mpeg", ".wmv", ".3gp"),
}
_MEDIA_SUFFIXES = PHOTO_SUFFIXES | VIDEO_SUFFIXES
_SYSTEM_FILE = re.compile(r"\._.*|\.ds_store|__macosx|thumbs\.db|desktop\.ini|.*\.(thm|lrv)", re.I)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_system_file(path: Path) -> bool:
    """Return whether `path` is an auxiliary file of an operating system or a camera.

    A shell pattern such as `photos/*` matches these files along with the images.
    """
    return bool(_SYSTEM_FILE.fullmatch(path.name))


@dataclass
class InputFiles:
    files: list[Path] = field(default_factory=list)
    skipped: list[SkippedInput] = field(default_factory=list)


def find_inputs(paths: Sequence[Path]) -> InputFiles:
    """Return the photos and videos in `paths`, in order and without duplicates.

    A file of another type is ignored inside a directory, and reported if it is listed itself.
    """
    files: list[Path] = []
    skipped: list[SkippedInput] = []
    for path in filterfalse(is_system_file, paths):
        if path.is_dir():
            media = [file for file in walk_files(path) if file.suffix.lower() in _MEDIA_SUFFIXES]
            files += media
            if not media:
                skipped.append(SkippedInput(str(path), "the directory has no photos or videos"))
        elif not path.exists():
            skipped.append(SkippedInput(str(path), "there is no such file or directory"))
        elif path.suffix.lower() in _MEDIA_SUFFIXES:
            files.append(path)
        else:
            skipped.append(SkippedInput(str(path), "its extension is not a photo's or a video's"))
    if not files:
        raise build_no_input_error(skipped)
    unique_files: dict[Path, Path] = {}
    for file in files:
        unique_files.setdefault(file.resolve(), file)
    return InputFiles(list(unique_files.values()), skipped)


def build_no_input_error(skipped: Sequence[SkippedInput]) -> RoadscopeError:
    reasons = "".join(f"\n  {item.source}: {item.reason}" for item in skipped)
    return RoadscopeError(f"No input could be used.{reasons}")
