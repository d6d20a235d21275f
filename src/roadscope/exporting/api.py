"""`export`: writing a deployed model, provided that it is as accurate as its checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from roadscope.datasets.samples import Dataset, select_evenly_spaced
from roadscope.datasets.splits import record_split_leakage
from roadscope.datasets.summary import format_summary
from roadscope.errors import RoadscopeError
from roadscope.evaluation.coco_metrics import compute_map50
from roadscope.evaluation.loader import load_eval_datasets
from roadscope.evaluation.metrics import compute_validation_metrics
from roadscope.evaluation.predictions import Predictions, predict_samples
from roadscope.evaluation.thresholds import tune_thresholds
from roadscope.exporting.onnx_graph import save_onnx_model, trace_checkpoint
from roadscope.exporting.quantization import to_float16, to_int8
from roadscope.inference.loader import load_model, resolve_checkpoint_path
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.model import Model
from roadscope.inference.preprocess import compute_resized_size, open_model_input
from roadscope.inference.tiling import compute_tile_windows
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.deployable import TorchEngine
from roadscope.modeling.prompt_checkpoint import load_checkpoint_with_prompts
from roadscope.utils.files import PathLike, to_paths, write_atomically
from roadscope.utils.progress import SILENT_REPORTER, Reporter

PRECISIONS = ("int8", "float16", "float32")
METRIC_NAMES = {"detect": "mAP@0.5", "classify": "macro F1", "segment": "mask F1"}
MAX_LOSS_POINTS = 1.5
_CALIBRATION_IMAGE_COUNT = 200


class AccuracyLossError(RoadscopeError):
    """The exported model loses more than `max_loss` at the requested precision."""


@dataclass(frozen=True)
class ExportResult:
    path: Path
    thresholds: dict[str, float]  # by class
    checkpoint_map50: dict[str, float]  # `measure` on val, by dataset
    deployed_map50: dict[str, float]
    measure: str  # the name of the metric, which is mAP@0.5 only for a detector
    precision: str


def export(
    checkpoint: PathLike,
    data: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    precision: str | None = None,
    prompts: PathLike | None = None,
    max_loss: float = MAX_LOSS_POINTS,
    reporter: Reporter = SILENT_REPORTER,
) -> ExportResult:
    """Export `checkpoint` to the ONNX file `output`.

    INT8 is calibrated on the train split of `data`. The val split tunes the thresholds and
    verifies the file: if the metric, averaged over the datasets, drops by more than `max_loss`
    percentage points, `AccuracyLossError` is raised and nothing is written.
    """
    output_path = Path(output)
    if precision not in (None, *PRECISIONS):
        raise RoadscopeError(
            f"precision must be one of {', '.join(PRECISIONS)}, got {precision!r}."
        )
    if output_path.suffix != ".onnx":
        raise RoadscopeError(f"output must be a file whose name ends in .onnx, got {output_path}.")
    source = load_checkpoint_with_prompts(
        resolve_checkpoint_path(checkpoint), Path(prompts) if prompts else None
    )
    reference_model, task = Model(TorchEngine(source.model, source.info)), source.info.task
    precision = _resolve_precision(precision, source)
    datasets = load_eval_datasets(
        reference_model, to_paths(data), source.info.classes, {"train", "val"}
    )
    record_split_leakage(datasets)
    for dataset in datasets:
        reporter.log_message(format_summary(dataset))

    def predict_val_splits(model: Model) -> list[Predictions]:
        return [predict_samples(model, d, d.get_split("val"), reporter) for d in datasets]

    reference_scores = _compute_scores(predict_val_splits(reference_model), task)
    if not reference_scores:
        raise RoadscopeError(
            "The val split of data has no label of the model's classes to verify the export on."
        )
    reporter.log_message(f"Converting to {precision}.")
    onnx_model = trace_checkpoint(source)
    if precision == "int8":
        onnx_model = to_int8(onnx_model, _iterate_calibration_images(datasets, source.info))
    elif precision == "float16":
        onnx_model = to_float16(onnx_model)
    info = source.info.model_copy(update={"precision": precision})
    with write_atomically(output_path) as temporary_path:
        save_onnx_model(onnx_model, info, temporary_path)
        deployed_predictions = predict_val_splits(load_model(temporary_path))
        deployed_scores = _compute_scores(deployed_predictions, task)
        loss_points = 100 * (fmean(reference_scores.values()) - fmean(deployed_scores.values()))
        if loss_points > max_loss:
            raise AccuracyLossError(
                f"In {precision} the model loses {loss_points:.1f} points of {METRIC_NAMES[task]}, "
                f"and max_loss is {max_loss:g}. Nothing was written. Pass a higher precision "
                "(--precision)."
            )
        thresholds = tune_thresholds(deployed_predictions)
        tuned_info = info.model_copy(update={"thresholds": thresholds})
        save_onnx_model(onnx_model, tuned_info, temporary_path)
    return ExportResult(
        output_path, thresholds, reference_scores, deployed_scores, METRIC_NAMES[task], precision
    )


def _resolve_precision(precision: str | None, checkpoint: Checkpoint) -> str:
    if not checkpoint.architecture.encoder:
        return precision or "int8"
    if precision == "int8":
        raise RoadscopeError(
            "precision must be float16 or float32 for a ViT, got 'int8'. INT8 is for convolutional "
            "networks."
        )
    return precision or "float32"


def _compute_scores(all_predictions: list[Predictions], task: str) -> dict[str, float]:
    """Return the metric of `task` for each dataset that has labels for it."""
    scores = {}
    for predictions in all_predictions:
        if task == "detect":
            score = compute_map50(predictions)
        else:
            score = next(iter(compute_validation_metrics(predictions).values()), None)
        if score is not None:
            scores[predictions.name] = score
    return scores


def _iterate_calibration_images(datasets: list[Dataset], info: ModelInfo) -> Iterator[np.ndarray]:
    """Yield train images, or a random tile of each, as (height, width, 3) network inputs."""
    groups = [dataset.get_split("train") or dataset.samples for dataset in datasets]
    samples = select_evenly_spaced(groups, _CALIBRATION_IMAGE_COUNT)
    rng = np.random.default_rng(0)
    for sample in (samples[index] for index in rng.permutation(len(samples))):
        resized_size = compute_resized_size(sample.size, info)
        windows = compute_tile_windows(resized_size, info)
        x1, y1, x2, y2 = windows[rng.choice(len(windows))]
        pixels = open_model_input(sample.path, info).read_pixels(resized_size)
        yield np.ascontiguousarray(pixels[y1:y2, x1:x2])
