"""An index of a dataset's files, which pairs labels with images and infers splits from paths."""

import re
from collections import defaultdict
from os.path import commonpath
from pathlib import Path
from unicodedata import normalize

from roadscope.datasets.samples import LoadDiagnostics
from roadscope.errors import UnreadableInputError
from roadscope.media.directories import walk_files
from roadscope.media.image_file import PHOTO_SUFFIXES, Photo
from roadscope.media.range_image import is_range_image

MISSING_IMAGE_REASON = "image skipped: it is listed but does not exist"
_SPLIT_NAME = re.compile(r"(?:^|[_\-. ])(train|val|test)(?:ing|id|idation)?\d*(?:$|[_\-. ])", re.I)


def find_split_name(name: str) -> str | None:
    """Return `train`, `val` or `test` if the file or directory `name` contains such a word."""
    match = _SPLIT_NAME.search(name)
    return match[1].lower() if match else None


def parse_split_name(name: str) -> str | None:
    """Return the split if `name` is only a split name: `Validation`, but not `cat_train`."""
    match = _SPLIT_NAME.fullmatch(name)
    return match[1].lower() if match else None


def try_open_image(path: Path, diagnostics: LoadDiagnostics) -> Photo | None:
    """Open the image at `path`, or add the reason to `diagnostics` and return None."""
    try:
        return Photo(path)
    except UnreadableInputError as error:
        diagnostics.add(f"image skipped: {error}", path)
        return None


class FileIndex:
    """All files under `root`, except range images."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._paths = [
            path for path in walk_files(root) if not is_range_image(path.relative_to(root))
        ]
        self.image_paths = self.list_files(*PHOTO_SUFFIXES)
        # The keys are in NFC, because macOS stores accented file names decomposed.
        self._images_by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in self.image_paths:
            self._images_by_stem[normalize("NFC", path.stem)].append(path)

    def list_files(self, *suffixes: str) -> list[Path]:
        return [path for path in self._paths if path.suffix.lower() in suffixes]

    def find_image(self, name: Path, label_path: Path) -> Path | None:
        """Return the image with the stem of `name`; of several, the best match for `label_path`."""
        candidates = self._images_by_stem.get(normalize("NFC", name.stem), [])
        if len(candidates) == 1:
            return candidates[0]
        return max(
            candidates, key=lambda path: self.score_match(path, name, label_path), default=None
        )

    def score_match(self, image_path: Path, name: Path, label_path: Path) -> tuple[int, ...]:
        """Return a key that is larger the likelier `name` in `label_path` means `image_path`."""
        label_split = self.infer_split(label_path) or find_split_name(label_path.stem)
        return (
            image_path.parts[-len(name.parts) :] == name.parts and len(name.parts) > 1,
            len(Path(commonpath([image_path, label_path])).parts),
            len(set(image_path.parts[:-1]).intersection(label_path.parts[:-1])),
            self.infer_split(image_path) == label_split,
            image_path.name == name.name,
            image_path.parent.name.lower() in ("images", "jpegimages"),
        )

    def infer_split(self, path: Path) -> str | None:
        """Return the split that the innermost directory of `path` with a split name indicates."""
        directory_names = path.relative_to(self.root).parts[:-1]
        splits = filter(None, map(find_split_name, reversed(directory_names)))
        return next(splits, parse_split_name(self.root.name))
