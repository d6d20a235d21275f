"""The sample and dataset types that every format is loaded into."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from roadscope.boxes import Box, Size

MAX_LABEL_FILE_MB = 10  # for the labels of one image


@dataclass(frozen=True, slots=True)
class Annotation:
    label: str
    box: Box
    crowd: bool = False  # COCO's `iscrowd`: evaluation ignores the detections in this region
    area: float | None = None  # COCO's segmentation area in pixels, if the file has one


@dataclass(slots=True)
class Sample:
    path: Path
    size: Size
    split: str | None = None
    annotations: list[Annotation] = field(default_factory=list)
    masks: dict[str, Path] = field(default_factory=dict)  # by mask class
    category: str | None = None  # the image-level class, from class directories
    image_id: int | str | None = None  # from COCO

    def get_boxes(self) -> np.ndarray:
        """Return the boxes of the annotations as (N, 4) x1, y1, x2, y2 in pixels."""
        return np.array([a.box for a in self.annotations], np.float32).reshape(-1, 4)


@dataclass
class LoadDiagnostics:
    """What was skipped or repaired during loading: a count and an example file for each reason."""

    counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)

    def add(self, reason: str, path: Path) -> None:
        self.counts[reason] += 1
        self.examples.setdefault(reason, path.name)


@dataclass
class Dataset:
    """Samples in which `classes` and `mask_classes` are labeled.

    Any other class is unlabeled: an image may show it without an annotation.
    """

    format: str
    samples: list[Sample]
    classes: list[str] = field(default_factory=list)
    mask_classes: list[str] = field(default_factory=list)
    diagnostics: LoadDiagnostics = field(default_factory=LoadDiagnostics)
    name: str = ""
    category_names: dict[int, str] = field(default_factory=dict)  # by COCO category id

    @property
    def categories(self) -> list[str]:
        return sorted({sample.category for sample in self.samples if sample.category})

    def get_split(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == name]


def select_evenly_spaced(groups: list[list[Sample]], count: int) -> list[Sample]:
    """Return about `count` samples: the same number from each of `groups`, evenly spaced."""
    count_per_group = max(1, count // len(groups))
    return [
        sample
        for group in groups
        for sample in group[:: max(1, len(group) // count_per_group)][:count_per_group]
    ]
