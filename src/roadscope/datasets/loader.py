"""Detecting the format of a dataset and loading it."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from roadscope.datasets.cleaning import resolve_classes
from roadscope.datasets.file_index import FileIndex
from roadscope.datasets.formats.class_directories import read_class_directories
from roadscope.datasets.formats.coco import read_coco
from roadscope.datasets.formats.masks import has_mask_directories, read_mask_directories
from roadscope.datasets.formats.survey import is_survey, read_survey
from roadscope.datasets.formats.voc import read_voc
from roadscope.datasets.formats.yolo import read_yolo
from roadscope.datasets.samples import Dataset
from roadscope.errors import RoadscopeError

_YAML_SUFFIXES = (".yaml", ".yml")
_YOLO_CONFIG_NAMES = ("data.yaml", "data.yml", "dataset.yaml")


def load_dataset(
    path: Path,
    classes: Sequence[str] | None = None,
    require_images: bool = True,
    aliases: Mapping[str, str] | None = None,
) -> Dataset:
    """Load the dataset at `path`, which is a directory, a `data.yaml` or a COCO file.

    `aliases` renames classes, and then `classes`, if given, selects the ones to keep. If
    `require_images` is False, a COCO dataset keeps the samples whose image is missing.
    """
    if not path.exists():
        raise RoadscopeError(f"There is no dataset at {path}.")
    resolved_path = path.resolve()
    read_path = _read_file if resolved_path.is_file() else _read_directory
    dataset = read_path(resolved_path, require_images)
    if not dataset.samples:
        reasons = "".join(
            f"\n  {count} × {reason}" for reason, count in dataset.diagnostics.counts.items()
        )
        raise RoadscopeError(
            f"{path} contains no labeled images. Expected Pascal VOC, YOLO with a data.yaml, "
            f"COCO, mask directories or class directories.{reasons}"
        )
    is_yaml = path.suffix in _YAML_SUFFIXES
    dataset.name = resolved_path.parent.name if is_yaml else resolved_path.stem
    resolve_classes(dataset, classes, aliases or {})
    return dataset


def load_datasets(
    paths: Sequence[Path],
    classes: Sequence[str] | None = None,
    require_images: bool = True,
    aliases: Mapping[str, str] | None = None,
) -> list[Dataset]:
    """Load each of `paths`. Datasets that would share a name are named by their paths."""
    datasets = [load_dataset(path, classes, require_images, aliases) for path in paths]
    names = [dataset.name for dataset in datasets]
    for dataset, path in zip(datasets, paths, strict=True):
        if names.count(dataset.name) > 1:
            dataset.name = path.as_posix()
    return datasets


def _read_file(path: Path, require_images: bool) -> Dataset:
    if path.suffix.lower() in _YAML_SUFFIXES:
        return read_yolo(path)
    if path.suffix.lower() != ".json":
        raise RoadscopeError(f"{path} is not a directory, a data.yaml or a COCO JSON file.")
    root = path.parents[1] if path.parent.name.lower() == "annotations" else path.parent
    return read_coco([path], FileIndex(root), require_images)


def _read_directory(directory: Path, require_images: bool) -> Dataset:
    if is_survey(directory):
        return read_survey(directory)
    for name in _YOLO_CONFIG_NAMES:
        if (directory / name).exists():
            return read_yolo(directory / name)
    file_index = FileIndex(directory)
    voc_dataset = read_voc(file_index) if file_index.list_files(".xml") else None
    if voc_dataset and voc_dataset.samples:
        return voc_dataset
    coco_dataset = read_coco(file_index.list_files(".json"), file_index, require_images)
    if coco_dataset.classes:
        return coco_dataset
    if has_mask_directories(file_index):
        return read_mask_directories(file_index)
    # An empty VOC dataset is returned for its diagnostics, which explain why it is empty.
    return voc_dataset or read_class_directories(file_index)
