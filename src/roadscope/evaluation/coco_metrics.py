"""Average precision by the COCO protocol."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from roadscope.boxes import Box, Detection
from roadscope.datasets.samples import Sample
from roadscope.evaluation.predictions import Predictions

SUMMARY_NAMES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


class AveragePrecision(NamedTuple):
    """AP by class, for the classes that have a ground-truth box."""

    ap50: dict[str, float]
    ap50_95: dict[str, float]
    precision_curves: dict[str, list[float]]  # at IoU 0.5, for recall 0, 0.01, ... 1
    summary: dict[str, float | None]  # by `SUMMARY_NAMES`


def compute_map50(predictions: Predictions) -> float | None:
    """Return mAP@0.5 over the overall classes, or None if they have no ground-truth box."""
    ap_by_class = compute_average_precision(
        predictions.samples, predictions.detections, predictions.overall_classes
    ).ap50
    return fmean(ap_by_class.values()) if ap_by_class else None


def compute_average_precision(
    samples: Sequence[Sample], detections: Sequence[list[Detection]], classes: Sequence[str]
) -> AveragePrecision:
    """Return the AP of `classes`. `detections` has one list for each of `samples`."""
    class_ids = {name: index for index, name in enumerate(classes)}

    def build_entry(
        image_id: int, label: str, box: Box, area: float | None = None
    ) -> dict[str, Any]:
        width, height = box[2] - box[0], box[3] - box[1]
        bbox, area = [box[0], box[1], width, height], area or width * height
        return {"image_id": image_id, "category_id": class_ids[label], "bbox": bbox, "area": area}

    def to_coco(entries: list[dict[str, Any]]) -> COCO:
        return COCO(
            {
                "images": [{"id": image_id} for image_id in range(len(samples))],
                "categories": [{"id": index, "name": name} for name, index in class_ids.items()],
                "annotations": [entry | {"id": index} for index, entry in enumerate(entries, 1)],
            }
        )

    target_entries = [
        build_entry(image_id, a.label, a.box, a.area) | {"iscrowd": int(a.crowd)}
        for image_id, sample in enumerate(samples)
        for a in sample.annotations
        if a.label in class_ids
    ]
    if not target_entries:
        return AveragePrecision({}, {}, {}, {})
    detection_entries = [
        build_entry(image_id, d.label, d.box) | {"score": d.score, "iscrowd": 0}
        for image_id, image_detections in enumerate(detections)
        for d in image_detections
        if d.label in class_ids
    ]
    evaluator = COCOeval_faster(
        to_coco(target_entries), to_coco(detection_entries), "bbox", print_function=lambda *_: None
    )
    evaluator.run()
    precision = np.asarray(evaluator.eval["precision"])[..., 0, -1]  # (IoUs, recalls, classes)
    # COCOeval reports -1 where there is no ground truth.
    curves_by_class = {
        name: precision[..., i] for name, i in class_ids.items() if precision[0, 0, i] >= 0
    }
    summary = zip(SUMMARY_NAMES, evaluator.stats, strict=False)
    return AveragePrecision(
        {name: float(curves[0].mean()) for name, curves in curves_by_class.items()},
        {name: float(curves.mean()) for name, curves in curves_by_class.items()},
        {name: curves[0].tolist() for name, curves in curves_by_class.items()},
        {name: float(value) if value >= 0 else None for name, value in summary},
    )
