"""The defaults that each task and each transfer strategy gives to a recipe's unset fields."""

from typing import Any

from roadscope.errors import RoadscopeError
from roadscope.training.recipe import DataSource, Recipe, Strategy, TaskName

_MILD_AUGMENTATION = {"mosaic": 0, "shadow": 0, "glare": 0, "compression": 0}
_ENCODER_DEFAULTS = {
    "preset": "vit-small",
    "optimizer": "adamw",
    "augmentation": _MILD_AUGMENTATION,
}
_ENCODER_HEAD_DEFAULTS = _ENCODER_DEFAULTS | {
    "epochs": 50,
    "learning_rate": 1e-3,
    "backbone_rate_factor": 0.01,
}
_TASK_DEFAULTS: dict[TaskName, dict[str, Any]] = {
    "detect": {"epochs": 60},
    "classify": _ENCODER_HEAD_DEFAULTS | {"batch_size": 64},
    "segment": _ENCODER_HEAD_DEFAULTS | {"input_size": 448, "crop_size": 224},
    "pretrain": _ENCODER_DEFAULTS
    | {
        "epochs": 20,
        "batch_size": 64,
        "learning_rate": 5e-4,
        "backbone_rate_factor": 0.04,  # A short run must not overwrite the pretrained features.
        "schedule": "cosine",
        "warm_up": 0.05,
        "augmentation": _MILD_AUGMENTATION | {"blur": 0.5},
    },
    "adapt": _ENCODER_DEFAULTS
    | {
        "epochs": 50,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "backbone_rate_factor": 1,
        "weight_decay": 0.01,
        "schedule": "constant",
        "warm_up": 0,
    },
}

_NO_MGKD = {"feature": 0, "relation": 0, "logit": 0}
_STRATEGY_DEFAULTS: dict[Strategy, dict[str, Any]] = {
    "fine-tune": {},
    "freeze": {"frozen_layers": 5},
    "imitate": {"distillation": _NO_MGKD | {"imitation": 0.01}},
    "retain": {
        "frozen_norms": True,
        "learning_rate": 5e-4,
        "distillation": _NO_MGKD | {"outputs": 1, "anchor": 10},
    },
    "replay": {"distillation": _NO_MGKD | {"outputs": 1}},
}


def resolve_recipe(recipe: Recipe, task: TaskName, train_counts: list[int]) -> Recipe:
    """Return `recipe` with the defaults of `task` and of its strategy applied.

    `train_counts` holds the number of train images of each item of `recipe.data`.
    """
    defaults = {"task": task} | _TASK_DEFAULTS[task]
    if recipe.teacher and task != "detect":
        raise RoadscopeError(f"teacher requires task 'detect', got task {task!r}.")
    if task == "adapt" and not (recipe.start_from and len(recipe.data) == 2):
        raise RoadscopeError(
            "The task 'adapt' needs a checkpoint, a source dataset and a target dataset: "
            "use roadscope.adapt (`roadscope adapt`)."
        )
    if recipe.minutes:
        del defaults["epochs"]
    replay_count = sum(source.replay for source in recipe.data)
    if strategy := recipe.strategy or ("replay" if replay_count else None):
        _check_strategy(recipe, strategy, task, replay_count)
        defaults |= {"strategy": strategy} | _STRATEGY_DEFAULTS[strategy]
        if strategy in ("retain", "replay"):
            defaults["teacher"] = recipe.start_from
    if replay_count:
        sources = _assign_replay_weights(recipe, train_counts, replay_count)
        recipe = recipe.model_copy(update={"data": sources})
    return recipe.apply_defaults(defaults)


def _assign_replay_weights(
    recipe: Recipe, train_counts: list[int], replay_count: int
) -> list[DataSource]:
    """Return `recipe.data`, weighted so that the replay sources fill `replayed` of each batch."""
    new_data_weight = sum(
        source.share or train_count
        for source, train_count in zip(recipe.data, train_counts, strict=True)
        if not source.replay
    )
    weight = new_data_weight * recipe.replayed / (1 - recipe.replayed) / replay_count
    return [
        source.model_copy(update={"share": source.share or weight}) if source.replay else source
        for source in recipe.data
    ]


def _check_strategy(recipe: Recipe, strategy: Strategy, task: TaskName, replay_count: int) -> None:
    requirements = {
        f"task 'detect', got task {task!r}": task == "detect",
        "an initial checkpoint: pass start_from (--start-from)": recipe.start_from,
        "a teacher: pass teacher (--teacher)": strategy != "imitate" or recipe.teacher,
        "the initial model's data: pass replay (--replay)": strategy != "replay" or replay_count,
        "new data in addition to the replay data": replay_count < len(recipe.data),
    }
    for requirement, is_met in requirements.items():
        if not is_met:
            raise RoadscopeError(f"The strategy {strategy!r} needs {requirement}.")
