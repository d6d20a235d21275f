"""Repairing a loaded dataset in place, with a diagnostic for every change."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from roadscope.datasets.class_names import canonicalize_label, is_rdd_code, resolve_label
from roadscope.datasets.samples import Annotation, Dataset, LoadDiagnostics, Sample
from roadscope.errors import UnreadableInputError
from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_file import Photo
from roadscope.media.image_source import ImageSource

_UNREPORTED_CLIP_PX = 1
_TEST_DECODE_SIZE = (32, 32)


def resolve_classes(
    dataset: Dataset, requested_classes: Sequence[str] | None, aliases: Mapping[str, str]
) -> None:
    """Canonicalize the labels of `dataset`, keep only `requested_classes`, and clean its boxes.

    If `requested_classes` is None, all classes are kept. The exception is a dataset with RDD
    codes, which keeps only the damage classes and the targets of `aliases`.
    """
    get_label = cache(partial(resolve_label, aliases=aliases))
    labeled_classes = list(dict.fromkeys(map(get_label, dataset.classes)))
    if requested_classes is not None:
        dataset.classes = [name for name in requested_classes if name in labeled_classes]
    elif any(map(is_rdd_code, dataset.classes)):
        default_classes = {*DAMAGE_LABELS, *map(canonicalize_label, aliases.values())}
        dataset.classes = [name for name in labeled_classes if name in default_classes]
    else:
        dataset.classes = labeled_classes
    dataset.category_names = {
        category_id: get_label(name) for category_id, name in dataset.category_names.items()
    }
    for sample in dataset.samples:
        sample.annotations = _clean_boxes(sample, get_label, dataset.classes, dataset.diagnostics)
        sample.category = sample.category and get_label(sample.category)
    if requested_classes and {*dataset.categories} & {*requested_classes}:
        _drop_other_categories(dataset, requested_classes)


def _drop_other_categories(dataset: Dataset, categories: Sequence[str]) -> None:
    for sample in dataset.samples:
        if sample.category not in categories:
            reason = f"image skipped: {sample.category!r} is not one of the classes"
            dataset.diagnostics.add(reason, sample.path)
    dataset.samples = [sample for sample in dataset.samples if sample.category in categories]


def _clean_boxes(
    sample: Sample,
    get_label: Callable[[str], str],
    classes: list[str],
    diagnostics: LoadDiagnostics,
) -> list[Annotation]:
    """Return the valid, distinct annotations of `sample`, clipped to the image."""
    valid_annotations: list[Annotation] = []
    width, height = (length or math.inf for length in sample.size)  # 0 if the size is unknown
    for annotation in sample.annotations:
        label = get_label(annotation.label)
        (x1, x2), (y1, y2) = sorted(annotation.box[0::2]), sorted(annotation.box[1::2])
        box = (max(x1, 0), max(y1, 0), min(x2, width), min(y2, height))
        clipped = replace(annotation, label=label, box=box)
        if label not in classes:
            diagnostics.add(f"box skipped: {label!r} is not one of the classes", sample.path)
        elif not (box[2] > box[0] and box[3] > box[1]):
            diagnostics.add("box skipped: it has no area inside the image", sample.path)
        elif clipped in valid_annotations:
            diagnostics.add("box skipped: it duplicates another box", sample.path)
        else:
            if math.dist(box, (x1, y1, x2, y2)) > _UNREPORTED_CLIP_PX:
                diagnostics.add("box clipped to the image", sample.path)
            valid_annotations.append(clipped)
    return valid_annotations


def drop_unreadable_samples(
    dataset: Dataset,
    splits: Collection[str | None],
    open_image: Callable[[Path], ImageSource] = Photo,
) -> None:
    """Remove the samples of `splits` whose image cannot be decoded.

    A truncated image has a valid header, so it would otherwise fail in the middle of a run.
    """

    def find_decode_error(sample: Sample) -> str | None:
        try:
            if sample.split in splits:
                open_image(sample.path).read_pixels(_TEST_DECODE_SIZE)
        except UnreadableInputError as error:
            # Without the details in parentheses, errors of one cause are counted together.
            return re.sub(r" \(.*\)", "", str(error))
        return None

    with ThreadPoolExecutor() as pool:
        error_messages = list(pool.map(find_decode_error, dataset.samples))
    readable_samples = []
    for sample, error_message in zip(dataset.samples, error_messages, strict=True):
        if error_message:
            dataset.diagnostics.add(f"image skipped: {error_message}", sample.path)
        else:
            readable_samples.append(sample)
    dataset.samples = readable_samples
