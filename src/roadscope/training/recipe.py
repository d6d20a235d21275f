"""The recipe: every setting that determines a run's result. docs/training.md describes the keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat

from roadscope.config import Settings, read_toml, validate_config
from roadscope.inference.metadata import InputModality
from roadscope.modeling.architecture import PaperModule

TaskName = Literal["detect", "classify", "segment", "pretrain", "adapt"]
Strategy = Literal["fine-tune", "freeze", "imitate", "retain", "replay"]
OptimizerName = Literal["muon", "adamw", "sgd"]
ScheduleName = Literal["linear", "cosine", "constant"]
VALIDATE_AT_END = 10**6  # a `validate_every` that no run reaches
_BUDGET_KEYS = {"epochs", "minutes"}


class DataSource(Settings):
    """One dataset. `share` is its sampling weight, which defaults to its image count."""

    path: Path
    share: float | None = Field(None, gt=0)
    view: Literal["forward", "close", "overhead"] | None = None
    patches: Path | None = None
    road_masks: Path | None = None
    replay: bool = False  # whether the initial checkpoint was trained on it
    keep: float = Field(1, gt=0, le=1)  # the fraction of its train images to use
    per_class: int | None = Field(None, gt=0)  # the images to use from each class directory


class Augmentation(Settings):
    mosaic: float = Field(0.3, ge=0, le=1)
    mosaic_until: float = Field(0.85, ge=0, le=1)
    scale: tuple[PositiveFloat, PositiveFloat] = (0.7, 1.4)
    stretch: float = Field(1.25, ge=1)
    rotation_deg: float = Field(3, ge=0)
    flip: float = Field(0.5, ge=0, le=1)
    colour: float = Field(1, ge=0)
    brightening: float = Field(0, ge=0)
    blur: float = Field(0.1, ge=0, le=1)
    shadow: float = Field(0.15, ge=0, le=1)
    glare: float = Field(0.1, ge=0, le=1)
    compression: float = Field(0.2, ge=0, le=1)
    surface: float = Field(0, ge=0, le=1)
    zoom: float = Field(0, ge=0, le=1)
    potholes: float = Field(0, ge=0, le=1)
    pasted_patches: int = Field(4, ge=0)
    # The remaining fields apply only to forward views.
    healing: float = Field(0, ge=0, le=1)
    pavement: float = Field(0.4, ge=0, le=1)
    block_paving: float = Field(0.15, ge=0, le=1)
    bonnet: float = Field(0.1, ge=0, le=1)


class Distillation(Settings):
    """The weights of the distillation losses. The defaults are those of MGKD."""

    feature: float = Field(0.5, ge=0)
    relation: float = Field(0.5, ge=0)
    logit: float = Field(1, ge=0)
    non_target: float = Field(0.25, ge=0)
    temperature: float = Field(1, gt=0)
    imitation: float = Field(0, ge=0)
    outputs: float = Field(0, ge=0)
    anchor: float = Field(0, ge=0)
    trust: float = Field(0, ge=0, le=1)  # the weight on labeled classes, relative to `outputs`


class Pretraining(Settings):
    masking: Literal["random", "texture", "ridges"] = "texture"
    salient_share: float = Field(0.3, gt=0, lt=1)
    contrastive: bool = True
    fusion: bool = True
    decoder: tuple[int, int] | None = None  # (depth, width); None scales it to the encoder


class Recipe(Settings):
    data: list[DataSource] = Field(min_length=1)
    task: TaskName | None = None
    classes: list[str] | str | None = None
    rename: dict[str, str] = Field({})
    balance_classes: bool = False

    preset: str = "road-small"
    backbone: str | None = None
    modules: tuple[PaperModule, ...] | None = None
    pretrained: bool = True
    start_from: Path | None = None
    prompts: Path | None = None
    inputs: InputModality | None = None
    input_size: int | None = Field(None, ge=64, multiple_of=32)
    crop_size: int | None = Field(None, ge=64, multiple_of=32)
    max_shrink: float | None = Field(None, ge=1)

    epochs: int | None = Field(None, gt=0)
    minutes: float | None = Field(None, gt=0)
    patience: int = Field(15, gt=0)
    validate_every: int = Field(1, gt=0)
    batch_size: int = Field(16, ge=2)
    optimizer: OptimizerName = "muon"
    learning_rate: float = Field(2e-3, gt=0)
    backbone_rate_factor: float = Field(0.5, ge=0)
    momentum: float = Field(0.9, ge=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)
    schedule: ScheduleName = "linear"
    warm_up: float = Field(0.02, ge=0, lt=1)
    final_rate: float = Field(0.02, ge=0, le=1)

    strategy: Strategy | None = None
    replayed: float = Field(0.2, gt=0, lt=1)  # the fraction of each batch that is replay data
    freeze: tuple[str, ...] = ()
    frozen_layers: int = Field(0, ge=0)
    frozen_norms: bool = False
    unfrozen_layers: int = Field(4, ge=0)
    teacher: Path | None = None
    distillation: Distillation = Distillation()

    pretraining: Pretraining = Pretraining()
    augmentation: Augmentation = Augmentation()
    seed: int = Field(0, ge=0)

    def apply_defaults(self, defaults: dict[str, Any]) -> Recipe:
        """Return a copy that takes its unset fields from `defaults`, in nested tables too."""
        explicit_values = self.model_dump(exclude_unset=True)
        tables = {
            key: table | explicit_values.get(key, {})
            for key, table in defaults.items()
            if isinstance(table, dict)
        }
        return Recipe.model_validate(defaults | explicit_values | tables)


def merge_overrides(settings: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` updated with `overrides`, in which `epochs` or `minutes` replaces both."""
    dropped_keys = _BUDGET_KEYS if _BUDGET_KEYS & overrides.keys() else ()
    remaining = {key: value for key, value in settings.items() if key not in dropped_keys}
    return {**remaining, **overrides}


def load_recipe(path: Path | None, data_root: Path | None, overrides: Mapping[str, Any]) -> Recipe:
    """Read the TOML recipe at `path`, if any, apply `overrides`, and make the data paths absolute.

    Data paths are relative to `data_root`. Without it, those in the file are relative to the file,
    and those in `overrides` to the working directory.
    """
    settings = merge_overrides(read_toml(path) if path else {}, overrides)
    recipe = validate_config(Recipe, settings, "The recipe")
    root = data_root or (path.parent if path and "data" not in overrides else Path())

    def resolve_paths(source: DataSource) -> DataSource:
        paths = {key: (root / value).resolve() for key, value in source if isinstance(value, Path)}
        return source.model_copy(update=paths)

    return recipe.model_copy(update={"data": [resolve_paths(source) for source in recipe.data]})
