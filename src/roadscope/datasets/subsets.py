"""Selecting seeded subsets of a dataset's samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from roadscope.datasets.samples import Sample


def select_random_subset(samples: list[Sample], count: int, seed: int) -> list[Sample]:
    return [samples[i] for i in np.random.default_rng(seed).permutation(len(samples))[:count]]


def select_per_class_subset(
    samples: Sequence[Sample], count_per_class: int, seed: int
) -> list[Sample]:
    """Return up to `count_per_class` random samples of each image-level class."""
    samples_by_class: dict[str | None, list[Sample]] = defaultdict(list)
    for sample in samples:
        samples_by_class[sample.category].append(sample)
    return [
        sample
        for class_samples in samples_by_class.values()
        for sample in select_random_subset(class_samples, count_per_class, seed)
    ]


def select_balanced_subset(samples: list[Sample], count: int, seed: int) -> list[Sample]:
    """Return up to `count` samples that cover the rare classes.

    Each step selects a sample of the class that has the fewest boxes in the subset so far.
    """
    shuffled = select_random_subset(samples, len(samples), seed)
    candidates_by_label: dict[str, list[Sample]] = {}
    for sample in shuffled:
        for label in sorted({annotation.label for annotation in sample.annotations}):
            candidates_by_label.setdefault(label, []).append(sample)
    box_counts: Counter[str] = Counter()
    selected: dict[int, Sample] = {}
    while len(selected) < count and shuffled:
        available_labels = (name for name, queue in candidates_by_label.items() if queue)
        rarest_label = min(available_labels, key=box_counts.__getitem__, default=None)
        sample = (candidates_by_label[rarest_label] if rarest_label else shuffled).pop()
        if id(sample) not in selected:
            selected[id(sample)] = sample
            box_counts.update(annotation.label for annotation in sample.annotations)
    return list(selected.values())
