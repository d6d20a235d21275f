"""Computing all metrics of the predictions for one dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from roadscope.evaluation.bootstrap import compute_map50_interval
from roadscope.evaluation.classification_metrics import (
    ClassificationMetrics,
    compute_classification_metrics,
)
from roadscope.evaluation.coco_metrics import compute_average_precision, compute_map50
from roadscope.evaluation.mask_metrics import compute_mask_metrics
from roadscope.evaluation.matching import MatchCounts, compute_confusion_matrix, match_by_class
from roadscope.evaluation.predictions import Predictions
from roadscope.labels import ASSET_LABELS, CRACK_LABELS, POTHOLE

_CLASS_GROUPS = {"cracks": CRACK_LABELS, "potholes": (POTHOLE,), "assets": ASSET_LABELS}


@dataclass(frozen=True)
class DetectionMetrics:
    """The metrics of one or more classes. AP is their mean; the rates pool their boxes."""

    boxes: int  # the number of ground-truth boxes
    ap50: float | None
    ap50_95: float | None
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class DatasetMetrics:
    pictures: int  # the number of evaluated images
    overall: DetectionMetrics
    groups: dict[str, DetectionMetrics]
    classes: dict[str, DetectionMetrics]
    masks: dict[str, dict[str, float]]  # `iou` and `f1` by mask class
    coco: dict[str, float | None]  # COCO's twelve summary metrics
    precision_curves: dict[str, list[float]]
    confusion: list[list[int]]
    ap50_interval: tuple[float, float] | None  # 95%, for `overall.ap50`
    categories: ClassificationMetrics | None


def compute_validation_metrics(predictions: Predictions) -> dict[str, float]:
    """Return the metrics that training logs. The first one selects the best checkpoint."""
    if classification := _evaluate_classification(predictions):
        return {"macro F1": classification.macro_f1, "accuracy": classification.accuracy}
    mask_metrics = compute_mask_metrics(predictions.mask_counts)
    mask_f1 = {f"{name} F1": values["f1"] for name, values in mask_metrics.items()}
    mean_mask_f1 = {"mask F1": fmean(mask_f1.values())} if len(mask_f1) > 1 else {}
    map50 = compute_map50(predictions)
    return mean_mask_f1 | mask_f1 | ({} if map50 is None else {"mAP50": map50})


def _evaluate_classification(predictions: Predictions) -> ClassificationMetrics | None:
    if not predictions.categories:
        return None
    targets = [sample.category or "" for sample in predictions.samples]
    return compute_classification_metrics(targets, predictions.categories)


def compute_metrics(
    predictions: Predictions, thresholds: Mapping[str, float], min_boxes: int = 1
) -> DatasetMetrics:
    """Return all metrics of `predictions`, with the rates at the score `thresholds` by class.

    A class with fewer than `min_boxes` ground-truth boxes is listed, but excluded from mean AP.
    """
    samples, detections = predictions.samples, predictions.detections
    average_precision = compute_average_precision(samples, detections, predictions.classes)
    matches = match_by_class(predictions)
    counts = {name: matches[name].count_matches(thresholds[name]) for name in matches}

    def select_averaged_classes(names: list[str], min_count: int) -> list[str]:
        return [name for name in names if counts[name].targets >= max(min_count, 1)]

    def aggregate_classes(names: list[str], min_count: int) -> DetectionMetrics:
        total = MatchCounts(*(sum(counts[name][i] for name in names) for i in range(3)))
        averaged_names = select_averaged_classes(names, min_count)
        ap50, ap50_95 = (
            fmean(ap_by_class[name] for name in averaged_names) if averaged_names else None
            for ap_by_class in (average_precision.ap50, average_precision.ap50_95)
        )
        return DetectionMetrics(total.targets, ap50, ap50_95, **total.compute_rates())

    overall_classes, coco_summary = predictions.overall_classes, average_precision.summary
    if overall_classes != predictions.classes:
        coco_summary = compute_average_precision(samples, detections, overall_classes).summary
    averaged_matches = [matches[n] for n in select_averaged_classes(overall_classes, min_boxes)]
    return DatasetMetrics(
        pictures=len(samples),
        overall=aggregate_classes(overall_classes, min_boxes),
        groups={
            group: aggregate_classes(members, min_boxes)
            for group, names in _CLASS_GROUPS.items()
            if (members := [name for name in names if name in counts])
        },
        classes={name: aggregate_classes([name], 1) for name in predictions.classes},
        masks=compute_mask_metrics(predictions.mask_counts),
        coco=coco_summary,
        precision_curves=average_precision.precision_curves,
        confusion=compute_confusion_matrix(predictions, thresholds).tolist(),
        ap50_interval=compute_map50_interval(averaged_matches) if averaged_matches else None,
        categories=_evaluate_classification(predictions),
    )
