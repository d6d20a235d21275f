"""Metrics of image classification."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from roadscope.evaluation.matching import MatchCounts


@dataclass(frozen=True)
class ClassificationMetrics:
    accuracy: float
    macro_f1: float  # over the classes that occur in the labels
    classes: dict[str, dict[str, float]]  # `pictures` (a count), `precision`, `recall` and `f1`


def compute_classification_metrics(
    targets: Sequence[str], predictions: Sequence[str]
) -> ClassificationMetrics:
    pairs = zip(targets, predictions, strict=True)
    correct_counts = Counter(target for target, prediction in pairs if target == prediction)
    prediction_counts = Counter(predictions)
    classes = {
        name: {"pictures": target_count}
        | MatchCounts(correct_counts[name], prediction_counts[name], target_count).compute_rates()
        for name, target_count in sorted(Counter(targets).items())
    }
    return ClassificationMetrics(
        accuracy=correct_counts.total() / len(targets),
        macro_f1=fmean(rates["f1"] for rates in classes.values()),
        classes=classes,
    )
