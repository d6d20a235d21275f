"""Construction of the network that a run starts with, and transfer of a checkpoint's weights."""

import timm
import torch
from torch import nn

from roadscope.datasets.samples import Dataset
from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import ModelInfo
from roadscope.labels import DAMAGE_LABELS, MASK_CLASSES
from roadscope.modeling.architecture import Architecture
from roadscope.modeling.builder import build_network
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.detector import Detector
from roadscope.modeling.msca import CoordinateAttention
from roadscope.modeling.presets import PRESETS, Preset, get_preset
from roadscope.modeling.prompt_checkpoint import add_prompt_generator
from roadscope.modeling.sadh import SlenderBranch
from roadscope.training.recipe import Recipe
from roadscope.utils.progress import Reporter

SCANNER_MAX_SHRINK = 2.0  # Cracks in line-scan images are only a few pixels wide.
_CLASSIFIER_PREFIXES = ("box_head.classify.", "class_head.")  # tensors with one row per class


def initialize_model(
    recipe: Recipe,
    datasets: list[Dataset],
    initial_checkpoint: Checkpoint | None,
    is_resuming: bool,
    reporter: Reporter,
) -> Checkpoint:
    """Build the network for `recipe`, with the compatible weights of `initial_checkpoint`.

    Pretrained backbone weights are not downloaded if `is_resuming`, since the stored state
    overwrites them.
    """
    torch.manual_seed(recipe.seed)
    if recipe.task == "adapt":
        assert initial_checkpoint
        return add_prompt_generator(initial_checkpoint)
    architecture, input_size = _resolve_architecture(recipe, initial_checkpoint)
    info = _build_model_info(recipe, datasets, initial_checkpoint, input_size, reporter)
    has_stored_weights = initial_checkpoint or is_resuming
    pretrained = bool(recipe.pretrained and architecture.backbone and not has_stored_weights)
    model = build_network(architecture, info, pretrained)
    _check_variable_input_size(model, architecture)
    inherits_masks = False
    if initial_checkpoint and _should_replace_neck(recipe, initial_checkpoint):
        backbone = initial_checkpoint.model.get_submodule("backbone")
        model.get_submodule("backbone").load_state_dict(backbone.state_dict())
    elif initial_checkpoint:
        _transfer_weights(model, info, initial_checkpoint)
        initial_info = initial_checkpoint.info
        inherits_masks = initial_info.task == "detect" and bool(initial_info.mask_classes)
    if isinstance(model, Detector) and model.mask_head and not inherits_masks:
        supervised_classes = {name for dataset in datasets for name in dataset.mask_classes}
        model.mask_head.suppress_classes(
            [index for index, name in enumerate(MASK_CLASSES) if name not in supervised_classes]
        )
    return Checkpoint(model, architecture, info)


def reconcile_with_checkpoint(recipe: Recipe, checkpoint: Checkpoint | None) -> Recipe:
    """Check that the recipe's `preset` or `backbone`, if set, matches `checkpoint`.

    The preset may add paper modules, which the returned recipe then lists in `modules`.
    """
    has_preset = "preset" in recipe.model_fields_set
    if not checkpoint or not (recipe.backbone or has_preset):
        return recipe
    requested, stored = _get_requested_preset(recipe).architecture, checkpoint.architecture
    if requested.backbone != stored.backbone or (has_preset and requested.csp != stored.csp):
        raise RoadscopeError(
            f"{recipe.start_from} holds another network than {recipe.backbone or recipe.preset}. "
            "With start_from, omit preset and backbone, or pass those of the checkpoint."
        )
    if requested.modules and recipe.modules is None:
        return recipe.model_copy(update={"modules": requested.modules})
    return recipe


def _get_requested_preset(recipe: Recipe) -> Preset:
    """Return `recipe.preset`, with its backbone replaced by `recipe.backbone` if that is set."""
    architecture, input_size = get_preset(recipe.preset)
    if not recipe.backbone:
        return Preset(architecture, input_size)
    backbone_preset = PRESETS.get(recipe.backbone)
    encoder = backbone_preset.architecture.encoder if backbone_preset else architecture.encoder
    if encoder and timm.is_model(recipe.backbone):
        raise RoadscopeError(
            f"backbone must be a ViT preset for this network, got {recipe.backbone!r}, which is a "
            "timm backbone for a detector."
        )
    name = backbone_preset.architecture.backbone if backbone_preset and encoder else recipe.backbone
    changes = {"backbone": name, "encoder": encoder, "drop_last_stages": 0}
    return Preset(architecture.model_copy(update=changes), input_size)


def _should_replace_neck(recipe: Recipe, checkpoint: Checkpoint) -> bool:
    """Return whether `recipe` names a preset with the backbone of `checkpoint` and another neck."""
    return (
        recipe.task == checkpoint.info.task == "detect"
        and "preset" in recipe.model_fields_set
        and _get_requested_preset(recipe).architecture.neck_channels
        != checkpoint.architecture.neck_channels
    )


def _resolve_architecture(recipe: Recipe, checkpoint: Checkpoint | None) -> Preset:
    if not checkpoint:
        architecture, input_size = _get_requested_preset(recipe)
    elif _should_replace_neck(recipe, checkpoint):
        requested, input_size = _get_requested_preset(recipe)
        neck = {"neck_channels": requested.neck_channels}
        architecture = checkpoint.architecture.model_copy(update=neck)
    elif (checkpoint.info.task == "detect") == (recipe.task == "detect"):
        architecture, input_size = checkpoint.architecture, checkpoint.info.input_size
    else:  # An encoder's input size is meant for crops, so a detector does not inherit it.
        architecture, input_size = checkpoint.architecture, PRESETS["road-small"].input_size
    if recipe.modules is not None:
        architecture = architecture.model_copy(update={"modules": tuple(sorted({*recipe.modules}))})
    if architecture.modules and recipe.task != "detect":
        raise RoadscopeError(
            f"modules ({', '.join(architecture.modules)}) requires task 'detect', "
            f"got task {recipe.task!r}."
        )
    if recipe.task == "pretrain" and architecture.encoder:
        # Only the contrastive loss gives the fusion's weights a gradient.
        use_fusion = recipe.pretraining.fusion and recipe.pretraining.contrastive
        architecture = architecture.replace_encoder_config(fusion=use_fusion)
    return Preset(architecture, recipe.input_size or input_size)


def _build_model_info(
    recipe: Recipe,
    datasets: list[Dataset],
    checkpoint: Checkpoint | None,
    input_size: int,
    reporter: Reporter,
) -> ModelInfo:
    task = "encode" if recipe.task == "pretrain" else recipe.task
    initial_info = checkpoint.info if checkpoint and checkpoint.info.task == task else None
    mask_classes = {name for dataset in datasets for name in dataset.mask_classes}
    if task == "detect" and (mask_classes or (initial_info and initial_info.mask_classes)):
        # A detector's mask head has all the classes, so that later runs can train any of them.
        mask_classes = set(MASK_CLASSES)
    inputs = recipe.inputs or (initial_info.inputs if initial_info else "photo")
    max_shrink = (
        recipe.max_shrink
        or (initial_info and initial_info.max_shrink)
        or (None if inputs == "photo" else SCANNER_MAX_SHRINK)
    )
    has_classes = task in ("detect", "classify")
    classes = _resolve_classes(recipe, datasets, initial_info, reporter) if has_classes else ()
    return ModelInfo.model_validate(
        {
            "task": task,
            "classes": classes,
            "mask_classes": [name for name in MASK_CLASSES if name in mask_classes],
            "input_size": input_size,
            "inputs": inputs,
            "max_shrink": max_shrink,
            "aliases": recipe.rename,
        }
    )


def _resolve_classes(
    recipe: Recipe, datasets: list[Dataset], initial_info: ModelInfo | None, reporter: Reporter
) -> tuple[str, ...]:
    """Return the datasets' classes, plus the initial detector's unless `recipe.classes` is set."""
    is_detector = recipe.task == "detect"
    labeled_classes = [
        name
        for dataset in datasets
        for name in (dataset.classes if is_detector else dataset.categories)
    ]
    requested_classes = recipe.classes if isinstance(recipe.classes, list) else []
    if missing_classes := [name for name in requested_classes if name not in labeled_classes]:
        raise RoadscopeError(f"classes includes {missing_classes[0]!r}, but no dataset labels it.")
    inherited_classes = (
        initial_info.classes if initial_info and is_detector and not recipe.classes else ()
    )
    unsupervised_classes = [name for name in inherited_classes if name not in labeled_classes]
    if unsupervised_classes and not recipe.teacher:
        reporter.log_message(
            f"No dataset labels {', '.join(unsupervised_classes)}: the model keeps these classes, "
            "but may forget them."
        )
    names = [*inherited_classes, *labeled_classes]
    if not names:
        raise RoadscopeError(f"The task {recipe.task!r} needs classes, but the data labels none.")
    return tuple(dict.fromkeys([*(name for name in DAMAGE_LABELS if name in names), *names]))


@torch.no_grad()
def _check_variable_input_size(model: nn.Module, architecture: Architecture) -> None:
    try:
        model.eval()(torch.zeros(1, 3, 64, 96))
    except (AssertionError, RuntimeError) as error:
        raise RoadscopeError(
            f"backbone must accept images of any size, but {architecture.backbone!r} does not: "
            f"{error}"
        ) from None


def _transfer_weights(model: nn.Module, info: ModelInfo, checkpoint: Checkpoint) -> None:
    """Copy the tensors of `checkpoint` that match `model` in name and shape.

    Classifier tensors are copied row by row, for the classes that both models have.
    """
    for module in model.modules():
        if isinstance(module, CoordinateAttention | SlenderBranch):
            module.init_near_identity()
    state_dict, classes, initial_classes = model.state_dict(), info.classes, checkpoint.info.classes
    for name, tensor in checkpoint.model.state_dict().items():
        if name not in state_dict:
            continue
        if name.startswith(_CLASSIFIER_PREFIXES):
            for label in set(classes) & set(initial_classes):
                state_dict[name][classes.index(label)] = tensor[initial_classes.index(label)]
        elif state_dict[name].shape == tensor.shape:
            state_dict[name].copy_(tensor)
