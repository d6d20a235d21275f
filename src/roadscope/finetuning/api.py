"""`train`: training on datasets, or fine-tuning, comparing and exporting on reviewed surveys."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any, Unpack, cast

from roadscope.datasets.formats.survey import is_survey, read_survey
from roadscope.datasets.samples import Dataset
from roadscope.errors import RoadscopeError
from roadscope.evaluation.coco_metrics import compute_map50
from roadscope.evaluation.loader import load_eval_datasets, load_model_or_checkpoint
from roadscope.evaluation.predictions import predict_samples
from roadscope.exporting.api import AccuracyLossError, export
from roadscope.finetuning.initial_checkpoint import select_initial_checkpoint
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.store import read_survey_file
from roadscope.surveying.structures.records import Survey
from roadscope.training import api as training
from roadscope.training import distributed
from roadscope.training.options import TrainOptions
from roadscope.training.recipe import VALIDATE_AT_END, merge_overrides
from roadscope.training.recipe_file import compute_labels_hash
from roadscope.training.runner import TrainingRun
from roadscope.utils.files import (
    PathLike,
    compute_content_hash,
    create_generated_directory,
    to_paths,
)
from roadscope.utils.progress import SILENT_REPORTER, Reporter

MIN_TRAIN_FRAMES = 10
_DEFAULT_OPTIONS: TrainOptions = {
    "validate_every": VALIDATE_AT_END,
    "crop_size": 320,
    "balance_classes": True,
    "epochs": 70,
    "minutes": 13,
}
_RETAIN_OPTIONS: TrainOptions = {"strategy": "retain"}
# The few reviewed frames repeat often, so each batch needs more replay data than by default.
_REPLAY_OPTIONS: TrainOptions = {"strategy": "replay", "replayed": 0.4, "learning_rate": 1e-3}
_NETWORK_OPTION_NAMES = {"preset", "backbone", "recipe"}
_MIN_OVERHEAD_PITCH_DEG = 75
_MAX_LOSS_POINTS = 5.0  # on a few dozen frames, one box changes mAP more than quantization does


@dataclass(frozen=True)
class TrainResult(TrainingRun):
    """The result of `train`. `model` and `map50` are None unless it fine-tuned on surveys.

    Under torchrun, only the main process has them.
    """

    model: Path | None = None  # the exported ONNX file, for `survey`
    map50: dict[str, tuple[float | None, float | None]] | None = None  # before, after; by dataset


def train(
    data: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike | None = None,
    sources: PathLike | None = None,
    reporter: Reporter = SILENT_REPORTER,
    **options: Unpack[TrainOptions],
) -> TrainResult:
    """Train a model on the datasets in `data`. Repeating the call resumes an interrupted run.

    If all of `data` are reviewed surveys, and `options` has no `preset`, `backbone` or `recipe`,
    the model that made them is fine-tuned, evaluated before and after, and exported. Only then is
    the run directory `output` optional. `sources` is the directory to which a survey's recordings
    have moved. An option that is None or an empty list counts as not given.
    """
    paths = to_paths(data)
    options = cast(TrainOptions, {k: v for k, v in options.items() if v not in (None, [])})
    # Reading a survey writes out its frames, so later readers do not need `sources`.
    survey_datasets = [
        read_survey(path, Path(sources) if sources else None) for path in paths if is_survey(path)
    ]
    if paths and len(survey_datasets) == len(paths) and _NETWORK_OPTION_NAMES.isdisjoint(options):
        return _fine_tune_on_surveys(paths, survey_datasets, output, options, reporter)
    if output is None:
        raise RoadscopeError("Pass output (-o), the directory of the run.")
    run = training.train(paths, output=output, reporter=reporter, **options)
    return TrainResult(run.checkpoint, run.history)


def _fine_tune_on_surveys(
    survey_directories: list[Path],
    datasets: list[Dataset],
    output: PathLike | None,
    user_options: TrainOptions,
    reporter: Reporter,
) -> TrainResult:
    _check_reviewed_frames(datasets)
    survey_files = [read_survey_file(d, load_evidence=False) for d in survey_directories]
    if start_from := user_options.get("start_from"):
        initial_checkpoint = resolve_checkpoint_path(start_from)
    else:
        initial_checkpoint = select_initial_checkpoint(survey_directories, survey_files, reporter)
    replay_paths = to_paths(user_options.get("replay") or ())
    defaults = (_REPLAY_OPTIONS if replay_paths else _RETAIN_OPTIONS) | _DEFAULT_OPTIONS
    options: dict[str, Any] = merge_overrides(defaults, user_options) | {
        "start_from": initial_checkpoint,
        "sets": [
            {"path": directory, "view": _infer_view(survey_file.survey)}
            for directory, survey_file in zip(survey_directories, survey_files, strict=True)
        ],
    }
    if output is None:
        runs_directory = SurveyPaths(survey_directories[0]).runs_directory
        run_name = _compute_run_name(options["strategy"], datasets, initial_checkpoint)
        output = create_generated_directory(runs_directory) / run_name
    run = training.train(output=output, reporter=reporter, **options)
    if not distributed.is_main_process():
        return TrainResult(run.checkpoint, run.history)

    eval_paths = [*survey_directories, *replay_paths]
    map50_before = _evaluate_checkpoint(initial_checkpoint, eval_paths, reporter)
    map50_after = _evaluate_checkpoint(run.checkpoint, eval_paths, reporter)
    map50 = {name: (map50_before.get(name), after) for name, after in map50_after.items()}
    model_path = _export_tuned_model(run.checkpoint, eval_paths, reporter)
    return TrainResult(run.checkpoint, run.history, model_path, map50)


def _check_reviewed_frames(datasets: list[Dataset]) -> None:
    frame_count = sum(len(dataset.get_split("train")) for dataset in datasets)
    val_annotations = (a for d in datasets for s in d.get_split("val") for a in s.annotations)
    if frame_count < MIN_TRAIN_FRAMES or all(annotation.crowd for annotation in val_annotations):
        raise RoadscopeError(
            f"Review more frames first. Fine-tuning requires at least {MIN_TRAIN_FRAMES} train "
            f"frames (got {frame_count}), and a defect in the val split, which is the last fifth "
            "of the reviewed frames."
        )


def _compute_run_name(strategy: str, datasets: list[Dataset], initial_checkpoint: Path) -> str:
    """Return a name that changes with the strategy, the labels and the initial weights."""
    run_inputs = compute_labels_hash(datasets) + compute_content_hash(initial_checkpoint)
    return f"{strategy}-{sha256(run_inputs.encode()).hexdigest()[:8]}"


def _infer_view(survey: Survey) -> str | None:
    """Return `overhead` if all cameras point down, which enables rotation augmentation."""
    cameras = survey.cameras.values()
    return "overhead" if all(c.pitch_deg >= _MIN_OVERHEAD_PITCH_DEG for c in cameras) else None


def _evaluate_checkpoint(
    checkpoint_path: Path, dataset_paths: list[Path], reporter: Reporter
) -> dict[str, float | None]:
    """Return mAP@0.5 on each val split, by dataset name."""
    model = load_model_or_checkpoint(checkpoint_path)
    datasets = load_eval_datasets(model, dataset_paths, model.info.classes, {"val"})
    return {
        d.name: compute_map50(predict_samples(model, d, d.get_split("val"), reporter))
        for d in datasets
    }


def _export_tuned_model(
    checkpoint_path: Path, dataset_paths: list[Path], reporter: Reporter
) -> Path:
    model_path = SurveyPaths.get_tuned_model_path(checkpoint_path.parent)
    try:
        export(checkpoint_path, dataset_paths, model_path, max_loss=_MAX_LOSS_POINTS)
    except AccuracyLossError:
        reporter.log_message("INT8 reduces this model's accuracy, so it is exported in float32.")
        export(checkpoint_path, dataset_paths, model_path, precision="float32")
    return model_path
