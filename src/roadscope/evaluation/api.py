"""`eval`: computing the metrics of a checkpoint, a deployed model or saved predictions."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic_core import core_schema as cs

from roadscope.datasets.cleaning import drop_unreadable_samples
from roadscope.datasets.loader import load_dataset, load_datasets
from roadscope.datasets.samples import Dataset, Sample
from roadscope.datasets.splits import ensure_splits, record_split_leakage
from roadscope.datasets.summary import format_summary
from roadscope.errors import RoadscopeError
from roadscope.evaluation.coco_results import read_coco_results
from roadscope.evaluation.loader import load_model_or_checkpoint
from roadscope.evaluation.metrics import DatasetMetrics, compute_metrics
from roadscope.evaluation.plots import plot_metrics
from roadscope.evaluation.predictions import Predictions, merge_predictions, predict_samples
from roadscope.evaluation.schema import DATASET_METRICS
from roadscope.evaluation.thresholds import tune_thresholds
from roadscope.inference.loader import DEFAULT_ENGINE, resolve_checkpoint_path, resolve_model_path
from roadscope.inference.metadata import DEFAULT_SCORE_THRESHOLD, ModelInfo
from roadscope.inference.model import Model
from roadscope.utils.codec import BOOL, FLOAT, STRING, Codec, Field, define_dataclass
from roadscope.utils.files import PathLike, check_no_overwrite, lock_directory, to_paths, write_text
from roadscope.utils.progress import SILENT_REPORTER, Reporter

FORMAT_VERSION = 1
METRICS_FILE = "metrics.json"
ALL_DATASETS = "all sets"  # a key in `metrics.json`


@dataclass(frozen=True)
class Evaluation:
    datasets: dict[str, DatasetMetrics]  # by name; of several, the last is `ALL_DATASETS`
    thresholds: dict[str, float]  # by class, for precision, recall and F1
    thresholds_tuned_here: bool  # True if tuned on the evaluated data instead of the model's own


_EVALUATION_CODEC = Codec[Evaluation](
    "metrics",
    define_dataclass(
        Evaluation,
        [
            Field("datasets", cs.dict_schema(STRING, DATASET_METRICS)),
            Field("thresholds", cs.dict_schema(STRING, FLOAT)),
            Field("thresholds_tuned_here", BOOL),
        ],
    ),
)


def evaluate(
    data: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    model: PathLike | None = None,
    predictions: PathLike | None = None,
    prompts: PathLike | None = None,
    split: str | None = None,
    min_boxes: int = 1,
    engine: str = DEFAULT_ENGINE,
    reporter: Reporter = SILENT_REPORTER,
) -> Evaluation:
    """Evaluate `model`, or the COCO results file `predictions`, on the datasets in `data`.

    `split` defaults to val, which for a dataset without one is the part that `train` holds out.
    Classes with fewer than `min_boxes` boxes are excluded from the mean AP. If `output` is given,
    `metrics.json` and the plots are written to that directory.
    """
    paths, model_thresholds = to_paths(data), {}
    if predictions is not None:
        if model is not None:
            raise RoadscopeError("Pass either model or predictions, not both.")
        if len(paths) != 1:
            raise RoadscopeError(f"predictions requires exactly one dataset, got {len(paths)}.")
        all_predictions = [_load_saved_predictions(Path(predictions), paths[0], split, reporter)]
    else:
        model_path = resolve_checkpoint_path(model) if prompts else resolve_model_path(model)
        predictor = load_model_or_checkpoint(model_path, engine, Path(prompts) if prompts else None)
        model_thresholds = predictor.info.thresholds
        datasets = load_datasets(paths, predictor.info.classes, aliases=predictor.info.aliases)
        all_predictions = [_predict_dataset(predictor, d, split, reporter) for d in datasets]
    evaluation = _compute_evaluation(all_predictions, model_thresholds, min_boxes)
    if output is not None:
        _write_evaluation(evaluation, Path(output))
    return evaluation


def _load_saved_predictions(
    results_path: Path, dataset_path: Path, split: str | None, reporter: Reporter
) -> Predictions:
    dataset = load_dataset(dataset_path, require_images=False)
    reporter.log_message(format_summary(dataset))
    has_single_split = len({sample.split for sample in dataset.samples}) == 1
    samples = _select_samples(dataset, split or ("all" if has_single_split else "val"))
    return read_coco_results(results_path, dataset, samples)


def _predict_dataset(
    model: Model, dataset: Dataset, split: str | None, reporter: Reporter
) -> Predictions:
    evaluated_splits = {sample.split for sample in _select_samples(dataset, split)}
    drop_unreadable_samples(dataset, evaluated_splits, model.open_image)
    record_split_leakage([dataset])
    reporter.log_message(format_summary(dataset))
    _check_common_classes(dataset, model.info)
    return predict_samples(model, dataset, _select_samples(dataset, split), reporter)


def _check_common_classes(dataset: Dataset, info: ModelInfo) -> None:
    classes = dataset.categories if info.task == "classify" else dataset.classes
    if not {*classes} & {*info.classes} and not {*dataset.mask_classes} & {*info.mask_classes}:
        class_list = ", ".join(info.classes or info.mask_classes)
        raise RoadscopeError(f"{dataset.name} labels none of the model's classes: {class_list}.")


def _select_samples(dataset: Dataset, split: str | None) -> list[Sample]:
    is_test_only = {sample.split for sample in dataset.samples} == {"test"}
    if split == "all" or (split is None and is_test_only):
        return dataset.samples
    ensure_splits(dataset)
    if samples := dataset.get_split(split or "val"):
        return samples
    split_list = ", ".join(sorted({sample.split or "" for sample in dataset.samples}))
    raise RoadscopeError(f"{dataset.name} has no {split or 'val'} split. It has: {split_list}.")


def _compute_evaluation(
    all_predictions: list[Predictions], model_thresholds: dict[str, float], min_boxes: int
) -> Evaluation:
    tuned_thresholds = model_thresholds or tune_thresholds(all_predictions)
    thresholds = {
        name: tuned_thresholds.get(name, DEFAULT_SCORE_THRESHOLD)
        for predictions in all_predictions
        for name in predictions.classes
    }
    if len(all_predictions) > 1:
        all_predictions = [*all_predictions, merge_predictions(ALL_DATASETS, all_predictions)]
    metrics = {p.name: compute_metrics(p, thresholds, min_boxes) for p in all_predictions}
    return Evaluation(metrics, thresholds, thresholds_tuned_here=not model_thresholds)


def _write_evaluation(evaluation: Evaluation, output_directory: Path) -> None:
    dataset_names_by_plot = {
        re.sub(r"\W+", "-", name).strip("-") + ".png": name
        for name, metrics in evaluation.datasets.items()
        if metrics.classes
    }
    with lock_directory(output_directory):
        path = output_directory / METRICS_FILE
        is_rerun = path.exists() and b'"thresholds_tuned_here"' in path.read_bytes()
        if not is_rerun:
            check_no_overwrite(output_directory, [METRICS_FILE, *dataset_names_by_plot])
        content = {"format_version": FORMAT_VERSION} | _EVALUATION_CODEC.encode(evaluation)
        write_text(path, json.dumps(content, indent=1))
        for file_name, name in dataset_names_by_plot.items():
            plot_metrics(name, evaluation.datasets[name], output_directory / file_name)
