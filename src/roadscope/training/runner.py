"""Creation and resumption of a run directory, for any task."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from roadscope.datasets.samples import Dataset
from roadscope.errors import RoadscopeError
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.media.image_file import save_image
from roadscope.modeling.checkpoint import Checkpoint, read_safetensors
from roadscope.modeling.prompt_checkpoint import load_checkpoint_with_prompts
from roadscope.training import distributed
from roadscope.training.data.preparation import prepare_datasets, resolve_class_names
from roadscope.training.hardware import Hardware
from roadscope.training.history import CURVES_FILE, HISTORY_FILE
from roadscope.training.initialization import initialize_model, reconcile_with_checkpoint
from roadscope.training.recipe import Recipe, TaskName
from roadscope.training.recipe_defaults import resolve_recipe
from roadscope.training.recipe_file import (
    RECIPE_FILE,
    compute_labels_hash,
    read_recipe_file,
    write_recipe_file,
)
from roadscope.training.tasks.adaptation import AdaptationTask
from roadscope.training.tasks.base import Task
from roadscope.training.tasks.classification import ClassificationTask
from roadscope.training.tasks.detection import DetectionTask
from roadscope.training.tasks.pretraining import PretrainingTask
from roadscope.training.tasks.segmentation import SegmentationTask
from roadscope.training.trainer import STATE_FILE, Trainer
from roadscope.utils.files import check_no_overwrite, lock_directory, write_text
from roadscope.utils.progress import SILENT_REPORTER, Reporter

TASK_CLASSES: dict[TaskName, type[Task]] = {
    "detect": DetectionTask,
    "classify": ClassificationTask,
    "segment": SegmentationTask,
    "pretrain": PretrainingTask,
    "adapt": AdaptationTask,
}
_BATCH_PREVIEW_FILE = "batch.jpg"
_PREDICTION_PREVIEW_FILE = "predictions.jpg"
_SUBSET_FILE = "kept-pictures.txt"


@dataclass(frozen=True)
class TrainingRun:
    """The path of a run's result, and one `history` row of losses and metrics per validation."""

    checkpoint: Path
    history: list[dict[str, float]]


def run_recipe(
    recipe: Recipe, run_directory: Path, hardware: Hardware, reporter: Reporter
) -> TrainingRun:
    """Train `recipe` in `run_directory`, resuming the run that is stored there, if any."""
    is_main_process = distributed.is_main_process()
    reporter = reporter if is_main_process else SILENT_REPORTER
    initial_checkpoint = _load_initial_checkpoint(recipe)
    recipe = reconcile_with_checkpoint(recipe, initial_checkpoint)
    recipe = resolve_class_names(recipe, initial_checkpoint)
    with (
        distributed.init_process_group(hardware.device),
        lock_directory(run_directory) if is_main_process else nullcontext(),
    ):
        with distributed.main_process_first():
            datasets, task_name = prepare_datasets(
                recipe, initial_checkpoint, run_directory, reporter
            )
        train_counts = [len(dataset.get_split("train")) for dataset in datasets]
        recipe = resolve_recipe(recipe, task_name, train_counts)
        if recipe.batch_size < (world_size := distributed.get_world_size()):
            raise RoadscopeError(
                f"batch_size must be at least the number of processes, {world_size}, "
                f"got {recipe.batch_size}."
            )
        _check_run_directory(run_directory, recipe, datasets)
        is_resuming = (run_directory / STATE_FILE).exists()
        checkpoint = initialize_model(recipe, datasets, initial_checkpoint, is_resuming, reporter)
        task = TASK_CLASSES[task_name](checkpoint, datasets, recipe)
        with distributed.main_process_first():
            if is_main_process:
                _write_run_inputs(run_directory, recipe, datasets)
                save_image(task.visualize_batch(), run_directory / _BATCH_PREVIEW_FILE)
        precision = str(hardware.dtype).removeprefix("torch.")
        reporter.log_message(f"Training to {task_name} on {hardware.device} in {precision}.")
        trainer = Trainer(task, recipe, run_directory, hardware, reporter)
        history = trainer.train_model()
        if is_main_process:
            _write_prediction_preview(run_directory, task, trainer.ema.module.cpu())
    return TrainingRun(run_directory / task.result_file, history)


def _load_initial_checkpoint(recipe: Recipe) -> Checkpoint | None:
    if recipe.start_from:
        path = resolve_checkpoint_path(recipe.start_from)
        return load_checkpoint_with_prompts(path, recipe.prompts)
    if recipe.prompts:
        raise RoadscopeError(
            "prompts requires the encoder that they were learned for: pass it as start_from "
            "(--start-from)."
        )
    return None


def _check_run_directory(run_directory: Path, recipe: Recipe, datasets: list[Dataset]) -> None:
    """Raise if training would overwrite unrelated files or the results of a different run."""
    weight_files = [STATE_FILE, *(task_class.result_file for task_class in TASK_CLASSES.values())]
    if not any((run_directory / name).exists() for name in weight_files):
        if not (run_directory / RECIPE_FILE).exists():
            names = [HISTORY_FILE, CURVES_FILE, _BATCH_PREVIEW_FILE, _PREDICTION_PREVIEW_FILE]
            check_no_overwrite(run_directory, names)
        return
    try:
        stored_recipe, stored_labels_hash = read_recipe_file(run_directory / RECIPE_FILE)
    except (OSError, RoadscopeError) as error:
        raise RoadscopeError(
            f"{run_directory} holds a run whose {RECIPE_FILE} cannot be read. Choose another "
            f"output directory. {error}"
        ) from None
    changed_keys = [key for key, value in recipe if getattr(stored_recipe, key) != value]
    if stored_labels_hash != compute_labels_hash(datasets):
        changed_keys.append("labels")
    if changed_keys:
        raise RoadscopeError(
            f"{run_directory} holds a run with other settings ({', '.join(changed_keys)}). Pass "
            f"the values in its {RECIPE_FILE} to resume it, or choose another output directory."
        )


def _write_run_inputs(run_directory: Path, recipe: Recipe, datasets: list[Dataset]) -> None:
    """Write the recipe, and list the train images of the datasets that are subsampled."""
    write_recipe_file(run_directory / RECIPE_FILE, recipe, compute_labels_hash(datasets))
    lines = [
        f"{sample.path}\n"
        for dataset, source in zip(datasets, recipe.data, strict=True)
        if source.keep < 1
        for sample in dataset.get_split("train")
    ]
    if lines:
        write_text(run_directory / _SUBSET_FILE, "".join(lines))


def _write_prediction_preview(run_directory: Path, task: Task, model: nn.Module) -> None:
    """Load the run's result into `model`, and save an image grid of its predictions."""
    tensors, _ = read_safetensors(run_directory / task.result_file)
    model.load_state_dict(tensors, strict=False)
    if (grid := task.visualize_predictions(model)) is not None:
        save_image(grid, run_directory / _PREDICTION_PREVIEW_FILE)
