import json
import re
from pathlib import Path

import numpy as np
import pytest

import roadscope
from roadscope.boxes import Detection
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Annotation, Sample
from roadscope.evaluation.classification_metrics import compute_classification_metrics
from roadscope.evaluation.mask_metrics import compute_mask_metrics, count_pixels
from roadscope.evaluation.metrics import compute_metrics
from roadscope.evaluation.predictions import Predictions
from roadscope.evaluation.thresholds import tune_thresholds

BOX_A, BOX_B, BOX_C = (0, 0, 10, 10), (20, 0, 30, 10), (40, 0, 50, 10)
BACKGROUND_BOX = (70, 70, 80, 80)
CRACK = "transverse_crack"


@pytest.mark.slow
def test_coco_metrics_match_published_values(shared_data):
    directory = shared_data / "samples" / "labels" / "coco_val2014_100"
    published = (directory / "val2014_fake_eval_res.txt").read_text().split("type=bbox")[1]
    expected = [float(value) for value in re.findall(r"\] = ([\d.]+)", published)[:12]]
    results = directory / "instances_val2014_fakebbox100_results.json"
    (metrics,) = roadscope.eval(
        directory / "instances_val2014_100.json", predictions=results
    ).datasets.values()
    assert list(metrics.coco.values()) == pytest.approx(expected, abs=5e-4)
    assert (metrics.overall.ap50_95, metrics.overall.ap50) == pytest.approx(expected[:2], abs=5e-4)


def build_predictions():
    annotations = [
        Annotation("pothole", BOX_A),
        Annotation("pothole", BOX_B),
        Annotation(CRACK, BOX_C),
    ]
    rows = [
        ("pothole", 0.9, BOX_A),
        ("pothole", 0.8, BOX_C),
        ("pothole", 0.7, BOX_B),
        ("pothole", 0.2, BACKGROUND_BOX),
    ]
    detections = [Detection(*row) for row in (*rows, ("unlabeled class", 0.9, BOX_A))]
    return Predictions(
        "set", ["pothole", CRACK], [Sample(Path(), (99, 99), None, annotations)], [detections]
    )


def test_detection_metrics_match_manual_calculation():
    metrics = compute_metrics(build_predictions(), {"pothole": 0.5, CRACK: 0.5})
    potholes = metrics.groups["potholes"]
    assert potholes.ap50 == pytest.approx((51 * 1 + 50 * 2 / 3) / 101)
    assert (potholes.precision, potholes.recall, potholes.f1) == pytest.approx((2 / 3, 1, 0.8))
    assert metrics.groups["cracks"].recall == 0
    assert (metrics.overall.ap50, metrics.overall.f1) == pytest.approx((potholes.ap50 / 2, 2 / 3))
    assert metrics.confusion == [[2, 0, 0], [1, 0, 0], [0, 0, 0]]
    metrics = compute_metrics(build_predictions(), {"pothole": 0.5, CRACK: 0.5}, min_boxes=2)
    assert metrics.overall.ap50 == potholes.ap50


def test_accuracy_and_macro_f1_match_manual_calculation():
    metrics = compute_classification_metrics(list("aaab"), list("aabb"))
    assert (metrics.accuracy, metrics.macro_f1) == pytest.approx((0.75, (0.8 + 2 / 3) / 2))


def test_bootstrap_interval_matches_binomial_interval():
    samples = [Sample(Path(), (99, 99), None, [Annotation("pothole", BOX_A)])] * 100
    detections = [[Detection("pothole", 0.9, BOX_A)], []] * 50
    interval = compute_metrics(
        Predictions("set", ["pothole"], samples, detections), {"pothole": 0.5}
    ).ap50_interval
    assert interval == pytest.approx((0.5 - 1.96 * 0.05, 0.5 + 1.96 * 0.05), abs=0.02)


def test_tuned_threshold_separates_true_positives_from_low_scores():
    assert 0.2 < tune_thresholds([build_predictions()])["pothole"] <= 0.7


def test_ap_is_zero_without_detections():
    predictions = build_predictions()
    predictions.detections = [[]]
    assert compute_metrics(predictions, {"pothole": 0.5, CRACK: 0.5}).overall.ap50 == 0


@pytest.mark.parametrize(("shift", "f1"), [(2, 1), (3, 0)])
def test_mask_f1_has_two_pixels_of_tolerance(shift, f1):
    target = np.zeros((20, 20), bool)
    target[:, 5] = True
    counts = {"crack": count_pixels(np.roll(target, shift, axis=1), target)}
    assert compute_mask_metrics([counts]) == {"crack": {"iou": 0, "f1": f1}}


@pytest.mark.slow
def test_coco_results_are_evaluated_on_voc_labels(run_cli, tmp_path, shapes_dataset):
    results = [
        {
            "image_id": sample.path.stem,
            "category_id": 3,
            "score": 0.9,
            "bbox": [x1, y1, x2 - x1, y2 - y1],
        }
        for sample in load_dataset(shapes_dataset).get_split("val")
        for x1, y1, x2, y2 in [sample.annotations[0].box]
    ]
    (tmp_path / "r.json").write_text(json.dumps(results))
    assert run_cli("eval", shapes_dataset, "--predictions", "r.json", "-o", "out").returncode == 0
    content = json.loads((tmp_path / "out" / "metrics.json").read_text())
    classes = content["datasets"]["shapes"]["classes"]
    assert (classes["pothole"]["ap50"], classes["longitudinal_crack"]["ap50"]) == (1, 0)
    assert (tmp_path / "out" / "shapes.png").exists()

    (tmp_path / "r.json").write_text(json.dumps([results[0] | {"image_id": "other"}]))
    with pytest.raises(roadscope.RoadscopeError, match="image_id other matches 0 images"):
        roadscope.eval(shapes_dataset, predictions=tmp_path / "r.json")


@pytest.mark.slow
def test_foreign_metrics_file_is_not_overwritten(tmp_path, trained_run, shapes_dataset):
    for _ in range(2):
        roadscope.eval(shapes_dataset, tmp_path, model=trained_run.checkpoint)
    (tmp_path / "metrics.json").write_text("{}")
    with pytest.raises(roadscope.RoadscopeError, match="would be overwritten"):
        roadscope.eval(shapes_dataset, tmp_path, model=trained_run.checkpoint)


def test_assets_are_excluded_from_overall_metrics():
    annotations = [Annotation("pothole", BOX_A), Annotation("manhole", BOX_B)]
    detections = [Detection("pothole", 0.9, BOX_A), Detection("manhole", 0.9, BOX_C)]
    samples = [Sample(Path(), (99, 99), None, annotations)]
    thresholds = {"pothole": 0.5, "manhole": 0.5}
    metrics = compute_metrics(
        Predictions("set", list(thresholds), samples, [detections]), thresholds
    )
    assert (metrics.overall.boxes, metrics.overall.f1) == (1, 1)
    assert (metrics.overall.ap50, metrics.coco["AP50"]) == pytest.approx((1, 1))
    assert (metrics.groups["assets"].boxes, metrics.groups["assets"].ap50) == (1, 0)
    samples = [Sample(Path(), (99, 99), None, annotations[1:])]
    assets_only = compute_metrics(
        Predictions("set", ["manhole"], samples, [detections]), thresholds
    )
    assert (assets_only.overall.boxes, assets_only.overall.ap50) == (1, 0)
