"""Reading another tool's predictions in the COCO results format."""

import math
from pathlib import Path

from roadscope.boxes import Detection
from roadscope.datasets.class_names import canonicalize_label
from roadscope.datasets.formats.coco import parse_bbox, read_json
from roadscope.datasets.samples import Dataset, Sample
from roadscope.errors import RoadscopeError
from roadscope.evaluation.predictions import Predictions


def read_coco_results(path: Path, dataset: Dataset, samples: list[Sample]) -> Predictions:
    """Read the detections in `path` for `samples`, the evaluated split of `dataset`.

    `image_id` is the COCO id, or the image's file name with or without its extension. The class
    is `category_name` if present. Otherwise it is `category_id`: the COCO id for COCO labels, and
    the zero-based index into the class list for the other formats.
    """
    indices_by_id = _index_samples(samples)
    class_names = dataset.category_names or dict(enumerate(dataset.classes))
    detections: list[list[Detection]] = [[] for _ in samples]
    content = read_json(path)
    try:
        for entry in content["annotations"] if isinstance(content, dict) else content:
            image_id, class_name = str(entry["image_id"]), entry.get("category_name")
            if len(indices := indices_by_id.get(image_id, set())) != 1:
                raise RoadscopeError(
                    f"{path}: image_id {image_id} matches {len(indices)} images of the evaluated "
                    "split, expected 1."
                )
            if class_name is None and int(entry["category_id"]) not in class_names:
                raise RoadscopeError(
                    f"{path}: category_id must be in {class_names}, got {entry['category_id']}."
                )
            label = canonicalize_label(class_name or class_names[int(entry["category_id"])])
            detection = Detection(label, float(entry["score"]), parse_bbox(entry["bbox"]))
            if not all(map(math.isfinite, (detection.score, *detection.box))):
                raise RoadscopeError(
                    f"{path}: score and bbox of image_id {image_id} must be finite numbers, got "
                    f"{entry['score']} and {entry['bbox']}."
                )
            detections[min(indices)].append(detection)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise RoadscopeError(
            f"{path} must list image_id, category_id, bbox and score for each box: {error!r}"
        ) from None
    return Predictions(dataset.name, dataset.classes, samples, detections)


def _index_samples(samples: list[Sample]) -> dict[str, set[int]]:
    """Return the indices into `samples` that each possible `image_id` refers to."""
    indices_by_name: dict[str, set[int]] = {}
    for index, sample in enumerate(samples):
        for name in (sample.path.name, sample.path.stem, sample.path.stem.lstrip("0")):
            indices_by_name.setdefault(name, set()).add(index)
    return indices_by_name | {
        str(sample.image_id): {index}
        for index, sample in enumerate(samples)
        if sample.image_id is not None
    }
