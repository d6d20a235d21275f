"""Parameter counts and FLOPs of networks as deployed, and the `models` function."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from roadscope.inference.metadata import ModelInfo
from roadscope.labels import DAMAGE_LABELS, MASK_CLASSES
from roadscope.modeling.architecture import Architecture
from roadscope.modeling.builder import build_network
from roadscope.modeling.presets import PRESETS
from roadscope.utils.codec import FLOAT, INT, STRING, Codec, Field, define_dataclass


@dataclass(frozen=True)
class PresetSize:
    """The parameter count of a preset, and its GFLOPs for one image."""

    name: str
    task: str
    parameters: int
    gflops: float


PRESET_SIZE_CODEC = Codec[PresetSize](
    "preset",
    define_dataclass(
        PresetSize,
        [
            Field("name", STRING),
            Field("task", STRING),
            Field("parameters", INT),
            Field("gflops", FLOAT),
        ],
    ),
)


def models(classes: int = len(DAMAGE_LABELS)) -> list[PresetSize]:
    """Return the size of each preset, built with `classes` classes.

    GFLOPs are for a square image of the preset's input size. Only the `road-*` presets include a
    mask head.
    """
    sizes = []
    for name, (architecture, input_size) in PRESETS.items():
        info = ModelInfo(
            task="classify" if architecture.encoder else "detect",
            classes=tuple(map(str, range(classes))),
            mask_classes=MASK_CLASSES if name.startswith("road-") else (),
            input_size=input_size,
        )
        sizes.append(PresetSize(name, info.task, *profile_network(architecture, info)))
    return sizes


def profile_network(architecture: Architecture, info: ModelInfo) -> tuple[int, float]:
    """Return the parameter count and the GFLOPs, counting a multiply-accumulate as two FLOPs.

    The network runs on the meta device, which computes shapes only.
    """
    with torch.device("meta"):
        network = build_network(architecture, info).to("meta").eval()
        flop_counter = FlopCounterMode(display=False)
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), flop_counter:
            network(torch.zeros(1, 3, info.input_size, info.input_size))
    return count_fused_parameters(network), round(flop_counter.get_total_flops() / 1e9, 2)


def count_fused_parameters(network: nn.Module) -> int:
    """Return the parameter count of `network` with each batch norm fused into its convolution.

    Fusion replaces the two parameters of each batch norm channel with one bias.
    """
    norms = (module for module in network.modules() if isinstance(module, nn.BatchNorm2d))
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return parameter_count - sum(norm.num_features for norm in norms)
