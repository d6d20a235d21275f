"""The keyword arguments of `train`, `pretrain` and `adapt`. A value of None means "not set"."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from roadscope.inference.metadata import InputModality
from roadscope.modeling.architecture import PaperModule
from roadscope.training.recipe import OptimizerName, ScheduleName, Strategy, TaskName
from roadscope.utils.files import PathLike


class RecipeOptions(TypedDict, total=False):
    """Overrides for the fields of `Recipe`, except `data`. docs/training.md describes each."""

    task: TaskName | None
    classes: Sequence[str] | str | None
    rename: Mapping[str, str] | None
    balance_classes: bool | None

    preset: str | None
    backbone: str | None
    modules: Sequence[PaperModule] | None
    pretrained: bool | None
    start_from: PathLike | None
    prompts: PathLike | None
    inputs: InputModality | None
    input_size: int | None
    crop_size: int | None
    max_shrink: float | None

    epochs: int | None
    minutes: float | None
    patience: int | None
    validate_every: int | None
    batch_size: int | None
    optimizer: OptimizerName | None
    learning_rate: float | None
    backbone_rate_factor: float | None
    momentum: float | None
    weight_decay: float | None
    schedule: ScheduleName | None
    warm_up: float | None
    final_rate: float | None

    strategy: Strategy | None
    replayed: float | None
    freeze: Sequence[str] | None
    frozen_layers: int | None
    frozen_norms: bool | None
    unfrozen_layers: int | None
    teacher: PathLike | None
    distillation: Mapping[str, Any] | None

    pretraining: Mapping[str, Any] | None
    augmentation: Mapping[str, Any] | None
    seed: int | None


class TrainOptions(RecipeOptions, total=False):
    """`RecipeOptions`, plus the options that locate the data and select the hardware."""

    recipe: PathLike | None  # a TOML file, whose settings the other options override
    data_root: PathLike | None  # the base of relative data paths
    sets: Sequence[Mapping[str, Any]] | None  # replaces `data`; each item is a `[[data]]` table
    replay: PathLike | Sequence[PathLike] | None  # the training data of the initial checkpoint
    replay_share: float | None  # the fraction of `replay` to use; 1 by default
    device: str | None
    compile: bool | None
