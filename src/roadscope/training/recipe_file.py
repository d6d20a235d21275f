"""The stored form of `recipe.json`: a run's resolved recipe and the hash of its labels."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic_core import CoreSchema
from pydantic_core import core_schema as cs

from roadscope.datasets.samples import Annotation, Dataset
from roadscope.training.recipe import Recipe
from roadscope.utils.codec import (
    STRING,
    VERSION_FIELD,
    Field,
    VersionedCodec,
    define_dict,
    define_keys,
)
from roadscope.utils.files import write_text

RECIPE_FILE = "recipe.json"
FORMAT_VERSION = 2


def _define_schema(version: int) -> CoreSchema:
    required = version >= 2  # Format 1 gained keys over several releases.
    source = [
        *define_keys("path", "share"),
        *define_keys("view", required=required),
        *define_keys("patches"),
        *define_keys("road_masks", "replay", "keep", "per_class", required=required),
    ]
    distillation = [
        *define_keys("feature", "relation", "logit", "non_target", "temperature", "imitation"),
        *define_keys("outputs", "anchor"),
        *define_keys("trust", required=required),
    ]
    pretraining = define_keys("masking", "salient_share", "contrastive", "fusion", "decoder")
    augmentation = [
        *define_keys("mosaic", "mosaic_until", "scale", "stretch", "rotation_deg", "flip"),
        *define_keys("colour", "blur", "shadow", "pasted_patches"),
        *define_keys("brightening", "glare", "compression", "surface", "zoom", required=required),
        *define_keys("potholes", "healing", "pavement", "block_paving", required=required),
        *define_keys("bonnet", required=required),
    ]
    fields = [
        VERSION_FIELD,
        Field("data", cs.list_schema(define_dict(source))),
        *define_keys("classes", "preset", "backbone", "pretrained", "start_from", "input_size"),
        *define_keys("crop_size", "epochs", "minutes", "patience", "validate_every"),
        *define_keys("batch_size", "optimizer", "learning_rate", "backbone_rate_factor"),
        *define_keys("weight_decay", "freeze", "seed"),
        *define_keys("task", "rename", "balance_classes", "modules", required=required),
        *define_keys("prompts", "inputs", "max_shrink", "momentum", required=required),
        *define_keys("schedule", "warm_up", "final_rate", "strategy", required=required),
        *define_keys("replayed", "frozen_layers", "frozen_norms", required=required),
        *define_keys("unfrozen_layers", "teacher", required=required),
        Field("distillation", define_dict(distillation), required=required),
        Field("pretraining", define_dict(pretraining), required=required),
        Field("augmentation", define_dict(augmentation)),
        Field("labels", STRING),
    ]
    schema = define_dict(fields)
    return cs.no_info_after_validator_function(_split_recipe, schema)


def _split_recipe(values: dict[str, Any]) -> tuple[Recipe, str]:
    settings = {
        key: value for key, value in values.items() if key not in ("format_version", "labels")
    }
    # A file without `task` is from a release that trained only detectors.
    return Recipe.model_validate({"task": "detect"} | settings), values["labels"]


_CODEC = VersionedCodec[Any]("recipe", FORMAT_VERSION, _define_schema)


def write_recipe_file(path: Path, recipe: Recipe, labels_hash: str) -> None:
    values = {"format_version": FORMAT_VERSION} | recipe.model_dump(mode="json")
    write_text(path, json.dumps(_CODEC.encode(values | {"labels": labels_hash}), indent=2))


def read_recipe_file(path: Path) -> tuple[Recipe, str]:
    """Return the recipe and the labels hash at `path`. A file without a version has format 1."""
    return _CODEC.decode_file(path.read_bytes(), path, defaults={"format_version": 1})


def compute_labels_hash(datasets: list[Dataset]) -> str:
    """Return a hash of the classes, file names, splits and labels of `datasets`.

    Run and study directories store it, so the hashed text must never change.
    """
    entries = [_format_dataset(dataset) for dataset in datasets]
    entries += [ascii(s.category) for dataset in datasets for s in dataset.samples if s.category]
    return hashlib.sha256(f"[{', '.join(entries)}]".encode()).hexdigest()[:16]


def _format_dataset(dataset: Dataset) -> str:
    samples = (
        f"({s.path.name!a}, {s.split!a}, [{', '.join(map(_format_annotation, s.annotations))}])"
        for s in dataset.samples
    )
    return f"({dataset.classes!a}, [{', '.join(samples)}])"


def _format_annotation(annotation: Annotation) -> str:
    return (
        f"Annotation(label={annotation.label!a}, box={annotation.box!a}, "
        f"crowd={annotation.crowd!a}, area={annotation.area!a})"
    )
