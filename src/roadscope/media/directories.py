"""Listing the files under a directory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from roadscope.utils.files import GENERATED_MARKER_FILE


def get_natural_sort_key(name: str) -> list[str | int]:
    """Return a key that sorts `frame_2` before `frame_10`."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name.lower()))]


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` in natural order, following symbolic links.

    Hidden entries, and subdirectories that roadscope generated, are skipped.
    """
    visited: set[Path] = set()
    for parent, directory_names, file_names in os.walk(directory, followlinks=True):
        resolved_parent = Path(parent).resolve()
        if resolved_parent in visited or (visited and GENERATED_MARKER_FILE in file_names):
            directory_names.clear()
            continue
        visited.add(resolved_parent)
        directory_names[:] = _sort_visible_names(directory_names)
        yield from (Path(parent, name) for name in _sort_visible_names(file_names))


def _sort_visible_names(names: list[str]) -> list[str]:
    visible = (name for name in sorted(names) if not name.startswith(".") and name != "__MACOSX")
    return sorted(visible, key=get_natural_sort_key)
