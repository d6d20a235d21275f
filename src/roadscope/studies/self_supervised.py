"""The ablation of the self-supervised paper: probes for each row, and fine-tuning for two."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Sample, select_evenly_spaced
from roadscope.datasets.splits import ensure_splits
from roadscope.errors import RoadscopeError
from roadscope.evaluation.api import evaluate
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.inference.preprocess import compute_input_shape
from roadscope.modeling.checkpoint import (
    get_encoder,
    load_checkpoint,
    read_safetensors,
    save_checkpoint,
    write_safetensors,
)
from roadscope.modeling.prompt_checkpoint import load_checkpoint_with_prompts
from roadscope.studies.linear_probes import (
    CRACK_CLASS,
    ClassificationProbe,
    evaluate_crack_probe,
    extract_features,
    select_few_shot_indices,
)
from roadscope.studies.results import RowResult
from roadscope.studies.runner import StudyRunner
from roadscope.studies.schema import (
    CHECKPOINT_PATH_CODEC,
    NUMBER_CODEC,
    OPTIONAL_NUMBER_CODEC,
    PROBE_SCORES_CODEC,
    STEPS_DIRECTORY,
)
from roadscope.training.hardware import Hardware, choose_device
from roadscope.training.initialization import initialize_model
from roadscope.training.options import TrainOptions
from roadscope.training.recipe import Recipe
from roadscope.training.recipe_defaults import resolve_recipe

FEW_SHOT_COUNT = 20  # labeled images per class
BASELINE_ROW = "starting weights"
PRETRAINING_BY_ROW = {
    "random masking": {"masking": "random", "contrastive": False},
    "saliency masking": {"masking": "texture", "contrastive": False},
    "ridge masking": {"masking": "ridges", "contrastive": False},
    "+ contrastive": {"masking": "texture", "fusion": False},
    "+ fusion": {"masking": "texture"},
}
_MASK_IMAGE_COUNT = 120
_MAX_MASK_INPUT_SIZE = 448
# The study's settings apply to pretraining. None restores the paper's values for the later stages.
_RESET_SETTINGS: TrainOptions = {
    "pretraining": None,
    "learning_rate": None,
    "backbone_rate_factor": None,
    "schedule": None,
    "warm_up": None,
    "weight_decay": None,
}
_ADAPTATION_SETTINGS = _RESET_SETTINGS | {"epochs": 1, "minutes": None, "batch_size": 64}
_NETWORK_KEYS = ("preset", "backbone", "pretrained", "start_from", "input_size")


@dataclass(frozen=True)
class _StudyData:
    classification_path: Path
    splits: dict[str, list[Sample]]  # train, val and optionally target
    segmentation_path: Path | None
    mask_splits: dict[str, list[Sample]]  # train and val, subsampled for the probe

    @property
    def eval_splits(self) -> list[str]:
        return [name for name in self.splits if name != "train"]


def run_self_supervised_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Run the study on one or two datasets.

    The first has class directories under `train`, `val` and optionally `target`. The optional
    second has crack masks.
    """
    data = _load_study_data(dataset_paths)
    hardware = Hardware(choose_device(runner.settings.get("device")))
    source_path, target_path = (data.classification_path / name for name in ("train", "target"))
    encoders = _pretrain_encoders(runner, source_path)
    step_prefix = f"{len(runner.get_seeds(is_baseline=True))} probes"

    def run_probe_row(row: str, path: Path, prompts_path: Path | None, minutes: float) -> None:
        scores_by_seed = runner.run_cached(
            f"{step_prefix}, {row}",
            partial(_probe_encoder, path, prompts_path, data, runner, hardware),
            PROBE_SCORES_CODEC,
        )
        for seed, scores in enumerate(scores_by_seed):
            runner.add_result(RowResult(row, seed, scores, {"train_minutes": minutes}))

    def compute_few_shot_f1(row: str) -> float:
        column = f"f1_{FEW_SHOT_COUNT}_val"
        return fmean(result.scores[column] or 0 for result in runner.results if result.row == row)

    for row, (encoder_path, minutes) in encoders.items():
        run_probe_row(row, encoder_path, None, minutes)
    for row in (BASELINE_ROW, max(PRETRAINING_BY_ROW, key=compute_few_shot_f1)):
        encoder_path, _ = encoders[row]
        if "target" in data.splits:
            prompts_path, minutes = runner.train_cached(
                f"prompts, {row}",
                [source_path, target_path],
                **_ADAPTATION_SETTINGS | {"task": "adapt", "start_from": encoder_path},
            )
            run_probe_row(f"{row}, prompts", encoder_path, prompts_path, minutes)
        for seed in runner.get_seeds():
            _run_fine_tuning_row(runner, row, seed, encoder_path, data)


def _load_study_data(paths: list[Path]) -> _StudyData:
    dataset = load_dataset(paths[0])
    splits = {
        name: samples for name in ("train", "val", "target") if (samples := dataset.get_split(name))
    }
    has_splits = {"train", "val"} <= splits.keys() and (paths[0] / "train").is_dir()
    if not (dataset.categories and has_splits):
        raise RoadscopeError(f"{paths[0]} must contain class directories under `train` and `val`.")
    if len(paths) == 1:
        return _StudyData(paths[0], splits, None, {})
    mask_dataset = load_dataset(paths[1])
    if CRACK_CLASS not in mask_dataset.mask_classes:
        raise RoadscopeError(f"{paths[1]} has no crack masks.")
    ensure_splits(mask_dataset)
    mask_splits = {
        name: select_evenly_spaced([mask_dataset.get_split(name)], _MASK_IMAGE_COUNT)
        for name in ("train", "val")
    }
    return _StudyData(paths[0], splits, paths[1], mask_splits)


def _pretrain_encoders(runner: StudyRunner, source_path: Path) -> dict[str, tuple[Path, float]]:
    """Return the checkpoint and the training minutes of each row, beginning with the baseline."""
    initial_path = runner.directory / runner.run_cached(
        BASELINE_ROW, partial(_save_initial_encoder, runner, source_path), CHECKPOINT_PATH_CODEC
    )
    encoders = {BASELINE_ROW: (initial_path, 0.0)}
    for row, pretraining in PRETRAINING_BY_ROW.items():
        encoders[row] = runner.train_cached(
            f"pretraining, {row}",
            [source_path],
            start_from=initial_path,
            task="pretrain",
            pretraining=runner.settings.get("pretraining", {}) | pretraining,
        )
    return encoders


def _save_initial_encoder(runner: StudyRunner, source_path: Path) -> str:
    """Save the weights that all rows start from, and return their path relative to the study."""
    settings = {key: value for key, value in runner.settings.items() if key in _NETWORK_KEYS}
    settings |= {"data": [{"path": source_path}], "pretraining": {"fusion": False}}
    recipe = resolve_recipe(Recipe.model_validate(settings), "pretrain", [])
    initial_checkpoint = (
        load_checkpoint(resolve_checkpoint_path(recipe.start_from)) if recipe.start_from else None
    )
    checkpoint = initialize_model(
        recipe, [], initial_checkpoint, is_resuming=False, reporter=runner.reporter
    )
    path = runner.get_step_directory(BASELINE_ROW) / "encoder.safetensors"
    save_checkpoint(path, *checkpoint, half=True)
    return path.relative_to(runner.directory).as_posix()


def _probe_encoder(
    encoder_path: Path,
    prompts_path: Path | None,
    data: _StudyData,
    runner: StudyRunner,
    hardware: Hardware,
) -> list[dict[str, float]]:
    """Return the probe scores for each seed, which selects the few-shot images.

    The scores that depend on no seed are listed with seed 0. Prompts apply only to the target.
    """
    checkpoint, splits = load_checkpoint(encoder_path), data.splits
    encoder, input_size = get_encoder(checkpoint), checkpoint.info.input_size
    extract = partial(extract_features, size=(input_size, input_size), hardware=hardware)
    cache_name = f"{encoder_path.parent.name}.features.safetensors"
    if not (cache_path := runner.directory / STEPS_DIRECTORY / cache_name).exists():
        write_safetensors(cache_path, {name: extract(encoder, splits[name]) for name in splits}, {})
    features, eval_splits = read_safetensors(cache_path)[0], data.eval_splits
    if prompts_path:
        prompted_encoder = get_encoder(load_checkpoint_with_prompts(encoder_path, prompts_path))
        features["target"], eval_splits = extract(prompted_encoder, splits["target"]), ["target"]

    full_probe = ClassificationProbe(features["train"], splits["train"])
    scores_by_seed = []
    for seed in runner.get_seeds(is_baseline=True):
        indices = select_few_shot_indices(splits["train"], FEW_SHOT_COUNT, seed)
        few_shot_samples = [splits["train"][index] for index in indices]
        few_shot_probe = ClassificationProbe(features["train"][indices], few_shot_samples)
        probes = {str(FEW_SHOT_COUNT): few_shot_probe} | ({} if seed else {"all": full_probe})
        scores_by_seed.append(
            {
                f"f1_{label_count}_{split}": probe.compute_macro_f1(features[split], splits[split])
                for label_count, probe in probes.items()
                for split in eval_splits
            }
        )
    if data.segmentation_path and not prompts_path:
        train_samples, val_samples = data.mask_splits["train"], data.mask_splits["val"]
        size = compute_input_shape(train_samples[0].size, _compute_mask_input_size(input_size))
        extract_dense = partial(extract, encoder, size=size, dense=True)
        scores_by_seed[0]["crack_f1"] = evaluate_crack_probe(
            extract_dense(train_samples), train_samples, extract_dense(val_samples), val_samples
        )
    return scores_by_seed


def _compute_mask_input_size(crop_size: int) -> int:
    """Return the input size for a full frame, which is about 3×3 classification crops."""
    return min(3 * crop_size, _MAX_MASK_INPUT_SIZE)


def _run_fine_tuning_row(
    runner: StudyRunner, row: str, seed: int, encoder_path: Path, data: _StudyData
) -> None:
    """Fine-tune on few labels, on all labels and on masks, each with the study's budget."""
    shared_settings = _RESET_SETTINGS | {"start_from": encoder_path, "seed": seed}
    settings_by_label_count: dict[str, TrainOptions] = {
        str(FEW_SHOT_COUNT): _build_few_shot_settings(runner, data),
        "all": {},
    }
    scores: dict[str, float | None] = {}
    total_minutes = 0.0
    for label_count, settings in settings_by_label_count.items():
        step_name = f"{row}, fine-tuned on {label_count}, seed {seed}"
        classifier_path, minutes = runner.train_cached(
            step_name,
            [data.classification_path],
            **shared_settings | settings | {"task": "classify"},
        )
        total_minutes += minutes
        for split in data.eval_splits:
            scores[f"f1_{label_count}_{split}"] = runner.run_cached(
                f"{step_name}, {split}",
                partial(_evaluate_classifier, classifier_path, data.classification_path, split),
                OPTIONAL_NUMBER_CODEC,
            )
    costs = runner.measure_costs(load_checkpoint(classifier_path))
    if data.segmentation_path:
        input_size = load_checkpoint(encoder_path).info.input_size
        step_name = f"{row}, fine-tuned on cracks, seed {seed}"
        segmenter_settings = shared_settings | {
            "task": "segment",
            "classes": [CRACK_CLASS],
            "input_size": _compute_mask_input_size(input_size),
            "crop_size": max(input_size, 128),
            "batch_size": 16,
        }
        segmenter_path, minutes = runner.train_cached(
            step_name, [data.segmentation_path], **segmenter_settings
        )
        total_minutes += minutes
        scores["crack_f1"] = runner.run_cached(
            f"{step_name}, val",
            partial(_evaluate_segmenter, segmenter_path, data.segmentation_path),
            NUMBER_CODEC,
        )
    costs["train_minutes"] = total_minutes
    runner.add_result(RowResult(f"{row}, fine-tuned", seed, scores, costs))


def _build_few_shot_settings(runner: StudyRunner, data: _StudyData) -> TrainOptions:
    """Return the settings for few labels, with epochs scaled to a third of the full run's steps."""
    settings: TrainOptions = {
        "sets": [{"path": data.classification_path, "per_class": FEW_SHOT_COUNT}]
    }
    if "epochs" in runner.settings:
        train_samples = data.splits["train"]
        subset_size = FEW_SHOT_COUNT * len({sample.category for sample in train_samples})
        epoch_multiplier = max(1, len(train_samples) // (3 * subset_size))
        settings["epochs"] = runner.settings["epochs"] * epoch_multiplier
    return settings


def _evaluate_classifier(checkpoint_path: Path, dataset_path: Path, split: str) -> float | None:
    """Return the macro F1 on `split`."""
    (metrics,) = evaluate(dataset_path, model=checkpoint_path, split=split).datasets.values()
    return metrics.categories.macro_f1 if metrics.categories else None


def _evaluate_segmenter(checkpoint_path: Path, dataset_path: Path) -> float:
    """Return the crack F1 on val."""
    (metrics,) = evaluate(dataset_path, model=checkpoint_path).datasets.values()
    return metrics.masks[CRACK_CLASS]["f1"]
