"""Loading and validation of a recipe's datasets, and inference of the task from their labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from roadscope.datasets.class_names import canonicalize_label
from roadscope.datasets.cleaning import drop_unreadable_samples
from roadscope.datasets.formats.masks import attach_road_masks
from roadscope.datasets.formats.unlabeled import load_unlabeled_dataset
from roadscope.datasets.loader import load_datasets
from roadscope.datasets.samples import Dataset
from roadscope.datasets.splits import ensure_splits, record_split_leakage
from roadscope.datasets.subsets import select_balanced_subset, select_per_class_subset
from roadscope.datasets.summary import format_summary
from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.preprocess import open_model_input
from roadscope.labels import CLASS_LISTS
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.presets import get_preset
from roadscope.training.recipe import DataSource, Recipe, TaskName
from roadscope.utils.progress import Reporter


def resolve_class_names(recipe: Recipe, initial_checkpoint: Checkpoint | None) -> Recipe:
    """Return `recipe` with canonical names in `classes`, and every class alias in `rename`.

    The aliases include those of `initial_checkpoint`. If `classes` names a predefined list, the
    names in that list map to themselves, which preserves their spelling.
    """
    aliases = (initial_checkpoint.info.aliases if initial_checkpoint else {}) | recipe.rename
    if not isinstance(recipe.classes, str):
        classes = recipe.classes and [canonicalize_label(name) for name in recipe.classes]
        return recipe.model_copy(update={"classes": classes, "rename": aliases})
    if recipe.classes not in CLASS_LISTS:
        raise RoadscopeError(
            f"classes must be a list of class names or one of {', '.join(CLASS_LISTS)}, "
            f"got {recipe.classes!r}."
        )
    identity_aliases = {name: name for name in CLASS_LISTS[recipe.classes] if name not in aliases}
    return recipe.model_copy(update={"rename": aliases | identity_aliases})


def prepare_datasets(
    recipe: Recipe, initial_checkpoint: Checkpoint | None, run_directory: Path, reporter: Reporter
) -> tuple[list[Dataset], TaskName]:
    """Return a dataset for each entry of `recipe.data`, and the task to train on them.

    Frames that are extracted from unlabeled videos are written under `run_directory`.
    """
    if recipe.task in ("pretrain", "adapt"):
        datasets = [load_unlabeled_dataset(source.path, run_directory) for source in recipe.data]
        for dataset in datasets:
            reporter.log_message(format_summary(dataset))
        return datasets, recipe.task
    requested_classes = (
        CLASS_LISTS[recipe.classes] if isinstance(recipe.classes, str) else recipe.classes
    )
    paths = [source.path for source in recipe.data]
    datasets = load_datasets(paths, requested_classes, aliases=recipe.rename)
    task = recipe.task or _infer_task(recipe, datasets, initial_checkpoint)
    inputs = recipe.inputs or (initial_checkpoint.info.inputs if initial_checkpoint else "photo")
    open_image = partial(open_model_input, info=ModelInfo(classes=(), input_size=32, inputs=inputs))
    for dataset, source in zip(datasets, recipe.data, strict=True):
        ensure_splits(dataset)
        if task == "segment":
            _keep_only_masks(dataset, requested_classes)
        _subsample_train_split(dataset, source, recipe.seed)
        if source.road_masks:
            attach_road_masks(dataset, source.road_masks)
        drop_unreadable_samples(dataset, {"train", "val"}, open_image)
    record_split_leakage(datasets)
    for dataset in datasets:
        reporter.log_message(format_summary(dataset))
        _check_labels(dataset, task)
    _check_splits(datasets, recipe.data)
    return datasets, task


def _infer_task(
    recipe: Recipe, datasets: list[Dataset], initial_checkpoint: Checkpoint | None
) -> TaskName:
    """Return the task that the labels of `datasets` and the initial network imply."""
    if all(dataset.categories for dataset in datasets):
        return "classify"
    if initial_checkpoint and initial_checkpoint.info.task == "detect":
        return "detect"
    architecture = (initial_checkpoint or get_preset(recipe.preset)).architecture
    has_masks = all(dataset.mask_classes for dataset in datasets)
    return "segment" if architecture.encoder and has_masks else "detect"


def _keep_only_masks(dataset: Dataset, requested_classes: Sequence[str] | None) -> None:
    """Remove the boxes of `dataset`, and the masks that are not in `requested_classes`, if set."""
    names = [
        name for name in dataset.mask_classes if not requested_classes or name in requested_classes
    ]
    dataset.classes, dataset.mask_classes = [], names
    dataset.samples = [
        replace(sample, annotations=[], masks={name: sample.masks[name] for name in names})
        for sample in dataset.samples
    ]


def _subsample_train_split(dataset: Dataset, source: DataSource, seed: int) -> None:
    """Reduce the train split of `dataset` in place, by `source.keep` and `source.per_class`."""
    selected = dataset.get_split("train")
    if source.keep < 1:
        selected = select_balanced_subset(selected, max(1, int(source.keep * len(selected))), seed)
    if source.per_class:
        selected = select_per_class_subset(selected, source.per_class, seed)
    selected_ids = {id(sample) for sample in selected}
    dataset.samples = [
        sample
        for sample in dataset.samples
        if sample.split != "train" or id(sample) in selected_ids
    ]


def _check_labels(dataset: Dataset, task: TaskName) -> None:
    if task == "classify":
        class_names, expected_labels = dataset.categories, "a directory for each class"
    else:
        class_names = dataset.classes or dataset.mask_classes
        expected_labels = "masks" if task == "segment" else "boxes or masks"
    if not class_names:
        raise RoadscopeError(
            f"{dataset.name} has no labels for the task {task!r}, which needs {expected_labels}."
        )


def _check_splits(datasets: list[Dataset], sources: list[DataSource]) -> None:
    """Raise RoadscopeError unless there are labeled train images, new images and val images."""
    train_samples = [sample for dataset in datasets for sample in dataset.get_split("train")]
    if not any(sample.annotations or sample.masks or sample.category for sample in train_samples):
        raise RoadscopeError("No train image has a label. Training needs at least one that does.")
    new_datasets = [
        dataset for dataset, source in zip(datasets, sources, strict=True) if not source.replay
    ]
    if new_datasets and not any(dataset.get_split("train") for dataset in new_datasets):
        raise RoadscopeError(
            f"{new_datasets[0].name} has no train images. Training needs new images in addition "
            "to the replay data."
        )
    if not any(dataset.get_split("val") for dataset in datasets):
        raise RoadscopeError(
            "There are too few images to hold any out for validation. Add images, or a val split."
        )
