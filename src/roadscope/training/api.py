"""The entry points `train`, `pretrain` and `adapt`, which build a recipe and run it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from roadscope.errors import RoadscopeError
from roadscope.training.hardware import Hardware, choose_device
from roadscope.training.options import RecipeOptions, TrainOptions
from roadscope.training.recipe import DataSource, Recipe, load_recipe
from roadscope.training.runner import TrainingRun, run_recipe
from roadscope.utils.files import PathLike, to_paths
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_NON_RECIPE_KEYS = TrainOptions.__optional_keys__ - RecipeOptions.__optional_keys__


def train(
    data: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    reporter: Reporter = SILENT_REPORTER,
    **options: Unpack[TrainOptions],
) -> TrainingRun:
    """Train a model on the datasets in `data`, and write the run to the directory `output`.

    Repeating the call resumes an interrupted run.
    """
    recipe = _build_recipe(to_paths(data), options)
    hardware = Hardware(choose_device(options.get("device")), bool(options.get("compile")))
    return run_recipe(recipe, Path(output), hardware, reporter)


def pretrain(
    images: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    reporter: Reporter = SILENT_REPORTER,
    **options: Unpack[TrainOptions],
) -> TrainingRun:
    """Pretrain an encoder on `images`: unlabeled photos, videos, or directories of them."""
    _check_unset(options, "pretrain", "task")
    options["task"] = "pretrain"
    return train(images, output=output, reporter=reporter, **options)


def adapt(
    checkpoint: PathLike,
    source: PathLike,
    target: PathLike,
    *,
    output: PathLike,
    reporter: Reporter = SILENT_REPORTER,
    **options: Unpack[TrainOptions],
) -> TrainingRun:
    """Learn prompts that align the features of `target` images with those of `source` images.

    The encoder in `checkpoint` stays frozen.
    """
    _check_unset(options, "adapt", "task", "start_from")
    options["task"], options["start_from"] = "adapt", checkpoint
    return train([source, target], output=output, reporter=reporter, **options)


def _check_unset(options: Mapping[str, Any], function_name: str, *keys: str) -> None:
    for key in keys:
        if options.get(key) is not None:
            raise RoadscopeError(f"{function_name} sets {key} itself, got {key}={options[key]!r}.")


def _build_recipe(data_paths: list[Path], options: TrainOptions) -> Recipe:
    recipe_path, data_root = options.get("recipe"), options.get("data_root")
    overrides = {
        key: value
        for key, value in options.items()
        if value is not None and key not in _NON_RECIPE_KEYS
    }
    if data_tables := options.get("sets") or [{"path": path} for path in data_paths]:
        overrides["data"] = data_tables
    elif recipe_path is None:
        raise RoadscopeError(
            "data is empty. Pass the datasets to train on, or a recipe (--recipe) that lists them."
        )
    replay_sources = _build_replay_sources(options)
    recipe = load_recipe(
        Path(recipe_path) if recipe_path else None,
        Path(data_root) if data_root else None,
        overrides,
    )
    return recipe.model_copy(update={"data": [*recipe.data, *replay_sources]})


def _build_replay_sources(options: TrainOptions) -> list[DataSource]:
    paths, fraction = to_paths(options.get("replay") or ()), options.get("replay_share")
    if fraction is None:
        fraction = 1.0
    if not 0 < fraction <= 1:
        raise RoadscopeError(
            f"replay_share (--replay-share) must be above 0 and at most 1, got {fraction:g}."
        )
    if fraction < 1 and not paths:
        raise RoadscopeError(
            f"replay_share (--replay-share) is {fraction:g}, but there is no data to replay. "
            "Pass the initial model's training data as replay (--replay)."
        )
    return [DataSource(path=path.resolve(), replay=True, keep=fraction) for path in paths]
