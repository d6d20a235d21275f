"""A text summary of what was loaded from a dataset and what was skipped."""

from collections import Counter

from roadscope.datasets.samples import Dataset


def format_summary(dataset: Dataset) -> str:
    split_counts = Counter(sample.split or "unsplit" for sample in dataset.samples)
    label_counts = Counter(a.label for sample in dataset.samples for a in sample.annotations)
    category_counts = Counter(sample.category for sample in dataset.samples if sample.category)
    lines = [f"{dataset.name} ({dataset.format}): {_format_counts(split_counts)} images"]
    if dataset.classes:
        box_counts = {name: label_counts[name] for name in dataset.classes}
        lines.append(f"  boxes: {_format_counts(box_counts)}")
    if dataset.mask_classes:
        lines.append(f"  masks: {', '.join(dataset.mask_classes)}")
    if category_counts:
        lines.append(f"  classes: {_format_counts(category_counts)}")
    for reason, count in dataset.diagnostics.counts.most_common():
        lines.append(f"  {count:,} × {reason} (first: {dataset.diagnostics.examples[reason]})")
    return "\n".join(lines)


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())
