"""Reading YOLO datasets, such as Roboflow's exports: `data.yaml` and a text file for each image."""

from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from roadscope.boxes import Size
from roadscope.config import MAX_SETTINGS_MB
from roadscope.datasets.file_index import (
    MISSING_IMAGE_REASON,
    FileIndex,
    find_split_name,
    try_open_image,
)
from roadscope.datasets.orientation import UNKNOWN_SIZE, orient_annotations
from roadscope.datasets.samples import (
    MAX_LABEL_FILE_MB,
    Annotation,
    Dataset,
    LoadDiagnostics,
    Sample,
)
from roadscope.errors import RoadscopeError
from roadscope.utils.files import check_file_size

_YAML_NULLS = ("", "null", "~")
_MAX_NORMALIZED_COORDINATE = 2  # a box may extend past the image; a larger value is in pixels


def read_yolo(config_path: Path) -> Dataset:
    config, class_names = _read_config(config_path)
    diagnostics, samples, root = LoadDiagnostics(), [], config_path.parent
    for key, entries in config.items():
        split = find_split_name(key)
        if split is None or entries in _YAML_NULLS:
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str) or not isinstance(prefix := config.get("path", ""), str):
                raise RoadscopeError(f"In {config_path}, `{key}` and `path` must be paths.")
            split_path = _resolve_path(entry, root, prefix)
            if split_path is None and split == "train":
                raise RoadscopeError(f"In {config_path}, `{key}` is {entry}, which does not exist.")
            if split_path is None:
                diagnostics.add(f"split skipped: its directory does not exist ({key})", config_path)
                continue
            for image_path in _list_images(split_path, root, diagnostics):
                if sample := _read_sample(image_path, split, class_names, diagnostics):
                    samples.append(sample)
    return Dataset("YOLO", samples, list(class_names.values()), diagnostics=diagnostics)


def _read_config(path: Path) -> tuple[dict[str, Any], dict[int, str]]:
    """Return the content of the `data.yaml` at `path`, and its class names by index."""
    try:
        # BaseLoader reads every scalar as a string, so a class named "no" does not become False.
        config = yaml.load(check_file_size(path, MAX_SETTINGS_MB).read_bytes(), yaml.BaseLoader)
        names = config["names"]
        # list.copy raises TypeError for a string, which enumerate would split into characters.
        pairs = names.items() if isinstance(names, dict) else enumerate(list.copy(names))
        return config, {int(index): name.strip() for index, name in pairs}
    except (yaml.YAMLError, RecursionError) as error:
        raise RoadscopeError(f"{path} is not valid YAML: {error}") from None
    except KeyError, TypeError, ValueError, AttributeError:
        raise RoadscopeError(f"{path} must have `names`, the list of its classes.") from None


def _resolve_path(entry: str, directory: Path, prefix: str = "") -> Path | None:
    """Return the existing path that `prefix`/`entry` refers to, relative to `directory`.

    Exports contain the paths of the computer that wrote them, so ever shorter tails are tried.
    """
    path = PurePosixPath(prefix.replace("\\", "/"), entry.replace("\\", "/"))
    tails = [path.parts[start:] for start in range(len(path.parts) or 1)]
    # Roboflow writes ../train for a directory next to the file, so tails with ".." come later.
    outer_tails = [tail for tail in tails if ".." in tail]
    inner_tails = [t for t in tails if t not in outer_tails and (len(t) > 1 or not outer_tails)]
    candidates = (
        directory / PurePosixPath(*tail).as_posix() for tail in [*inner_tails, *outer_tails, *tails]
    )
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _list_images(split_path: Path, root: Path, diagnostics: LoadDiagnostics) -> list[Path]:
    """Return the images of `split_path`, which is a directory or a text file of paths."""
    if split_path.is_dir():
        return FileIndex(split_path).image_paths
    image_paths = []
    lines = split_path.read_text("utf-8-sig", "replace").splitlines()
    for line in filter(None, map(str.strip, lines)):
        if image_path := _resolve_path(line, split_path.parent) or _resolve_path(line, root):
            image_paths.append(image_path)
        else:
            diagnostics.add(MISSING_IMAGE_REASON, Path(line))
    return image_paths


def _find_label_file(image_path: Path) -> Path:
    """Return the label file under `labels`, or else the path next to the image."""
    adjacent_path = image_path.with_suffix(".txt")
    for directory in (d for d in adjacent_path.parents if d.name.lower() == "images"):
        for name in ("labels", "Labels"):
            label_path = directory.with_name(name) / adjacent_path.relative_to(directory)
            if label_path.exists():
                return label_path
    return adjacent_path


def _read_sample(
    image_path: Path, split: str, class_names: dict[int, str], diagnostics: LoadDiagnostics
) -> Sample | None:
    photo = try_open_image(image_path, diagnostics)
    if photo is None:
        return None
    label_path = _find_label_file(image_path)
    if not label_path.exists():
        diagnostics.add("image used as background: it has no label file", image_path)
        return Sample(image_path, photo.size, split)
    try:
        text = check_file_size(label_path, MAX_LABEL_FILE_MB).read_text("utf-8-sig")
        lines = (line.partition("#")[0] for line in text.splitlines())
        annotations = [parse_line(line, class_names, photo.size) for line in lines if line.strip()]
    except ValueError as error:
        diagnostics.add(f"image skipped: its labels cannot be read ({error})", label_path)
        return None
    annotations = orient_annotations(annotations, UNKNOWN_SIZE, photo, diagnostics)
    return Sample(image_path, photo.size, split, annotations)


def parse_line(line: str, class_names: dict[int, str], image_size: Size) -> Annotation:
    """Parse `class x y w h` or the polygon `class x1 y1 x2 y2 ...` into a box in pixels.

    The coordinates in `line` are fractions of `image_size`.
    """
    class_index, *values = (float(token.replace(",", ".")) for token in line.split())
    if not class_index.is_integer():
        raise ValueError("a class index is not an integer")
    if len(values) in (4, 5):  # a fifth value is a score
        x, y, width, height = values[:4]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    elif len(values) >= 6 and len(values) % 2 == 0:
        xs, ys = values[0::2], values[1::2]
    else:
        raise ValueError("a line is neither a box nor a polygon")
    if max(xs + ys) > _MAX_NORMALIZED_COORDINATE:
        raise ValueError("coordinates are in pixels, expected fractions of the image size")
    scale_x, scale_y = image_size
    box = (min(xs) * scale_x, min(ys) * scale_y, max(xs) * scale_x, max(ys) * scale_y)
    return Annotation(class_names.get(int(class_index), f"class {int(class_index)}"), box)
