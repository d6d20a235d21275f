"""The cached steps that all studies share: training, evaluation and cost measurement."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Unpack

from roadscope.errors import RoadscopeError
from roadscope.evaluation.loader import load_eval_datasets, load_model_or_checkpoint
from roadscope.evaluation.metrics import DetectionMetrics, compute_metrics
from roadscope.evaluation.predictions import predict_samples
from roadscope.evaluation.thresholds import tune_thresholds
from roadscope.exporting.onnx_graph import save_onnx_model, trace_checkpoint
from roadscope.inference.benchmark import bench
from roadscope.inference.metadata import DEFAULT_SCORE_THRESHOLD
from roadscope.modeling.checkpoint import Checkpoint, load_checkpoint
from roadscope.modeling.profiling import profile_network
from roadscope.studies.results import RowResult, write_results_csv
from roadscope.studies.schema import (
    CSV_FILE,
    NUMBER_CODEC,
    RESULT_FILE,
    STEPS_DIRECTORY,
    TRAINING_CODEC,
    build_detection_scores_codec,
    encode_detection_scores,
)
from roadscope.training.api import train
from roadscope.training.options import TrainOptions
from roadscope.training.recipe import VALIDATE_AT_END
from roadscope.training.trainer import STATE_FILE
from roadscope.utils.codec import Codec, report_schema_errors
from roadscope.utils.files import write_text
from roadscope.utils.progress import Reporter

_LATENCY_RUN_COUNT = 30
MIN_BOXES = 20


@dataclass
class StudyRunner:
    """Runs the steps of one study in `directory`, and collects the results of its rows.

    A step's name determines its directory, so renaming a step discards its cached result.
    """

    directory: Path
    settings: dict[str, Any]  # passed to every training run
    seed_count: int
    baseline_seed_count: int
    reporter: Reporter
    results: list[RowResult] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    def get_seeds(self, is_baseline: bool = False) -> range:
        return range(max(self.seed_count, self.baseline_seed_count if is_baseline else 1))

    def get_preset_settings(self, default_preset: str) -> TrainOptions:
        """Return settings that select `default_preset`, unless the user chose a network."""
        has_network = self.settings.keys() & {"preset", "start_from"}
        return {} if has_network else {"preset": default_preset}

    def get_step_directory(self, step_name: str) -> Path:
        slug = re.sub(r"[^\w.]+", "-", step_name.lower()).strip("-")
        return self.directory / STEPS_DIRECTORY / slug

    def run_cached[T](self, step_name: str, compute: Callable[[], T], codec: Codec[T]) -> T:
        """Return the stored result of `step_name`, calling `compute` first if there is none."""
        step_directory = self.get_step_directory(step_name)
        result_path = step_directory / RESULT_FILE
        if not result_path.exists():
            self.reporter.log_message(f"— {step_name}")
            write_text(result_path, codec.encode_json(compute()))
            (step_directory / STATE_FILE).unlink(missing_ok=True)
        with report_schema_errors(result_path):
            return codec.decode_json(result_path.read_bytes())

    def train_cached(
        self, step_name: str, dataset_paths: list[Path], **overrides: Unpack[TrainOptions]
    ) -> tuple[Path, float]:
        """Return the checkpoint of a training run, and its duration in minutes.

        Only the final weights are validated, so that no checkpoint is selected on the data that
        it is evaluated on.
        """

        def run_training() -> tuple[str, float]:
            options: dict[str, Any] = {
                "validate_every": VALIDATE_AT_END,
                **self.settings,
                **overrides,
            }
            run_directory = self.get_step_directory(step_name)
            run = train(dataset_paths, output=run_directory, reporter=self.reporter, **options)
            return run.checkpoint.relative_to(self.directory).as_posix(), run.history[-1]["minutes"]

        relative_path, minutes = self.run_cached(step_name, run_training, TRAINING_CODEC)
        return self.directory / relative_path, minutes

    def run_detector_row(
        self,
        row: str,
        seed: int,
        train_paths: list[Path],
        eval_paths: dict[str, Path],
        /,
        **overrides: Unpack[TrainOptions],
    ) -> Path:
        """Train and evaluate a detector, add its result, and return its checkpoint.

        The keys of `eval_paths` are the suffixes of each dataset's columns.
        """
        step_name = f"{row}, seed {seed}"
        overrides["seed"] = seed
        checkpoint_path, minutes = self.train_cached(step_name, train_paths, **overrides)
        scores = self.run_cached(
            f"{step_name}, scores",
            lambda: self._compute_scores(checkpoint_path, eval_paths),
            build_detection_scores_codec(eval_paths),
        )
        costs = self.measure_costs(load_checkpoint(checkpoint_path)) | {"train_minutes": minutes}
        self.add_result(RowResult(row, seed, scores, costs))
        return checkpoint_path

    def add_result(self, result: RowResult) -> None:
        self.results.append(result)
        write_results_csv(self.directory / CSV_FILE, self.results)

    def measure_costs(self, checkpoint: Checkpoint) -> dict[str, float]:
        """Return the parameter count, GFLOPs and latency of `checkpoint`.

        Rows with the same network share one latency measurement, so timing noise does not
        separate them.
        """
        parameter_count, gflops = profile_network(checkpoint.architecture, checkpoint.info)
        latency_ms = self.run_cached(
            f"latency with {parameter_count} weights at {checkpoint.info.input_size}",
            lambda: _measure_latency_ms(checkpoint),
            NUMBER_CODEC,
        )
        return {"parameters": parameter_count, "gflops": gflops, "latency_ms": latency_ms}

    def _compute_scores(
        self, checkpoint_path: Path, eval_paths: dict[str, Path]
    ) -> dict[str, float | None]:
        has_class_list = isinstance(self.settings.get("classes"), list)
        classes = load_checkpoint(checkpoint_path).info.classes if has_class_list else None
        scores: dict[str, float | None] = {}
        for name, dataset_path in eval_paths.items():
            metrics = _evaluate_detector(checkpoint_path, dataset_path, classes)
            scores |= encode_detection_scores(metrics, name)
        return scores


def _evaluate_detector(
    checkpoint_path: Path, dataset_path: Path, classes: Sequence[str] | None
) -> DetectionMetrics:
    """Return the overall val metrics on `classes`, which default to those of the dataset.

    A class that the model lacks scores zero. Classes with fewer than `MIN_BOXES` boxes are
    excluded from the mean, unless that would exclude all of them.
    """
    model = load_model_or_checkpoint(checkpoint_path)
    (dataset,) = load_eval_datasets(model, [dataset_path], classes, {"val"})
    predictions = predict_samples(model, dataset, dataset.get_split("val"))
    thresholds = dict.fromkeys(dataset.classes, DEFAULT_SCORE_THRESHOLD)
    thresholds |= tune_thresholds([predictions])
    box_counts = Counter(a.label for s in predictions.samples for a in s.annotations if not a.crowd)
    if not box_counts:
        raise RoadscopeError(f"The val split of {dataset_path} has no box to evaluate on.")
    min_boxes = MIN_BOXES if max(box_counts.values()) >= MIN_BOXES else 1
    return compute_metrics(predictions, thresholds, min_boxes).overall


def _measure_latency_ms(checkpoint: Checkpoint) -> float:
    """Return the median latency of the network in float32, as `bench` measures it."""
    with TemporaryDirectory() as directory:
        model_path = Path(directory, "model.onnx")
        save_onnx_model(trace_checkpoint(checkpoint), checkpoint.info, model_path)
        return bench(model_path, runs=_LATENCY_RUN_COUNT).median_ms
