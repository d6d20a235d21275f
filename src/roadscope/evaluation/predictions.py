"""Running a checkpoint or a deployed model on labeled images."""

from dataclasses import dataclass, field

import numpy as np

from roadscope.boxes import Detection
from roadscope.datasets.samples import Dataset, Sample
from roadscope.evaluation.mask_metrics import count_sample_pixels
from roadscope.inference.model import Model, Prediction
from roadscope.labels import is_asset
from roadscope.utils.parallel import map_with_prefetch
from roadscope.utils.progress import SILENT_REPORTER, Reporter

MIN_SCORE = 0.001


@dataclass
class Predictions:
    """The predictions for each sample of one dataset, with detections down to `MIN_SCORE`."""

    name: str
    classes: list[str]
    samples: list[Sample]
    detections: list[list[Detection]]
    mask_counts: list[dict[str, np.ndarray]] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)  # a classifier's top class per sample

    def __post_init__(self) -> None:
        # A detection of a class that the dataset does not label cannot be evaluated.
        self.detections = [
            [detection for detection in detections if detection.label in self.classes]
            for detections in self.detections
        ]

    @property
    def overall_classes(self) -> list[str]:
        """The classes that overall metrics cover: all but the assets, unless there is no other."""
        return [name for name in self.classes if not is_asset(name)] or self.classes


def merge_predictions(name: str, parts: list[Predictions]) -> Predictions:
    return Predictions(
        name,
        list(dict.fromkeys(label for part in parts for label in part.classes)),
        [sample for part in parts for sample in part.samples],
        [detections for part in parts for detections in part.detections],
        [counts for part in parts for counts in part.mask_counts],
        [category for part in parts for category in part.categories],
    )


def predict_samples(
    model: Model, dataset: Dataset, samples: list[Sample], reporter: Reporter = SILENT_REPORTER
) -> Predictions:
    mask_classes = model.info.mask_classes

    def predict_sample(sample: Sample) -> tuple[Prediction, dict[str, np.ndarray]]:
        has_masks = any(name in sample.masks for name in mask_classes)
        prediction = model.predict(model.open_image(sample.path), MIN_SCORE, has_masks)
        if prediction.mask is None:
            return prediction, {}
        return prediction, count_sample_pixels(sample, prediction.mask, mask_classes)

    detections, mask_counts, categories = [], [], []
    with reporter.track_progress(f"Evaluating {dataset.name}", len(samples)) as progress_bar:
        for prediction, counts in map_with_prefetch(predict_sample, samples, model.engine.workers):
            detections.append(prediction.detections)
            mask_counts.append(counts)
            categories += list(prediction.categories)[:1]
            progress_bar.update_progress(len(detections))
    classes = dataset.classes if model.info.task == "detect" else []
    return Predictions(dataset.name, classes, samples, detections, mask_counts, categories)
