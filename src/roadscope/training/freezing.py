"""Functions that exclude parts of a network from training."""

from fnmatch import fnmatch
from typing import Any

from torch import nn

from roadscope.errors import RoadscopeError
from roadscope.modeling.vit.encoder import Encoder


def freeze_by_name(model: nn.Module, patterns: tuple[str, ...]) -> None:
    """Freeze the parameters whose names match any of the glob `patterns`."""
    for pattern in patterns:
        parameters = [p for name, p in model.named_parameters() if fnmatch(name, pattern)]
        if not parameters:
            raise RoadscopeError(f"The freeze pattern {pattern!r} matches no parameter name.")
        for parameter in parameters:
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise RoadscopeError("Every parameter is frozen, so there is nothing to train.")


def freeze_layers(detector: Any, layer_count: int) -> None:
    """Freeze the first `layer_count` backbone layers, with their batch norm statistics."""
    layers = detector.backbone.get_layers()
    if layer_count > len(layers):
        raise RoadscopeError(
            f"frozen_layers must be at most {len(layers)} for this backbone, got {layer_count}."
        )
    for layer in layers[:layer_count]:
        layer.eval().requires_grad_(False)


def freeze_batch_norms(model: nn.Module) -> None:
    """Freeze the running statistics, whose drift causes much of the forgetting on new data."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eval()


def unfreeze_last_layers(encoder: Encoder, layer_count: int) -> None:
    """Train only the last `layer_count` blocks, the final norm and the fusion.

    Prompts stay frozen. With a `layer_count` of 0, so does the entire encoder.
    """
    encoder.requires_grad_(False)
    for module in (*list(encoder.blocks)[::-1][:layer_count], encoder.norm, encoder.fusion):
        if module and layer_count:
            module.requires_grad_(True)
