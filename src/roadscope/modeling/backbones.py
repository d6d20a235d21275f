"""The backbone interface, and its implementation for timm models."""

import logging
from typing import Any

import timm
from torch import Tensor, nn

from roadscope.errors import RoadscopeError

STRIDES = (4, 8, 16, 32)


class Backbone(nn.Module):
    """The base class of detector backbones.

    `forward` takes RGB images (B, 3, H, W) in [0, 255]. It returns one feature map
    (B, channels[i], H / STRIDES[i], W / STRIDES[i]) for each of the four strides.
    """

    channels: list[int]

    def get_layers(self) -> list[nn.Module]:
        """Return the stem and then each block. The recipe key `frozen_layers` counts these."""
        raise NotImplementedError


class TimmBackbone(Backbone):
    """The timm model `name`, which must have feature maps at all of `STRIDES`.

    `drop_last_stages` removes that many final stages. The last stage of the MobileNet family is a
    1×1 expansion, which only the classifier needs.
    """

    body: Any
    mean: Tensor  # (1, 3, 1, 1), for RGB in [0, 255]
    std: Tensor

    def __init__(self, name: str, pretrained: bool, drop_last_stages: int = 0) -> None:
        super().__init__()
        if not timm.is_model(name):
            raise RoadscopeError(
                f"timm has no backbone named {name!r}. backbone must be a timm model name."
            )
        # Suppress timm's warning about unused classifier weights, which are dropped on purpose.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        try:
            self.body = timm.create_model(name, pretrained=pretrained, features_only=True)
        except (OSError, RuntimeError) as error:
            raise RoadscopeError(f"The backbone {name!r} could not be loaded: {error}") from error
        available_strides = self.body.feature_info.reduction()
        if not set(STRIDES) <= set(available_strides):
            raise RoadscopeError(
                f"The backbone {name!r} has features at strides {available_strides}; "
                f"a detector needs {list(STRIDES)}."
            )
        self.output_indices = [available_strides.index(stride) for stride in STRIDES]
        self.channels = [self.body.feature_info.channels()[i] for i in self.output_indices]
        self.has_nhwc_output = getattr(self.body, "output_fmt", None) == "NHWC"
        for stage in range(1, drop_last_stages + 1):
            blocks = self.body.blocks
            self.channels[-1] = blocks[-stage][0].conv.in_channels
            blocks[-stage] = nn.Identity()
        for key in ("mean", "std"):
            values = Tensor(self.body.pretrained_cfg[key]).view(1, 3, 1, 1) * 255
            self.register_buffer(key, values)

    def get_layers(self) -> list[nn.Module]:
        """Return the blocks that have weights. A batch norm joins the layer that precedes it."""

        def flatten_modules(module: nn.Module) -> list[nn.Module]:
            if module is self.body or isinstance(module, nn.Sequential):
                return [leaf for child in module.children() for leaf in flatten_modules(child)]
            return [module] if any(True for _ in module.parameters()) else []

        layers: list[nn.ModuleList] = []
        for module in flatten_modules(self.body):
            if not (layers and isinstance(module, nn.BatchNorm2d)):
                layers.append(nn.ModuleList())
            layers[-1].append(module)
        return list(layers)

    def forward(self, images: Tensor) -> list[Tensor]:
        # Normalize in the input's NHWC layout. Otherwise OpenVINO transposes the image twice.
        normalized = (images.permute(0, 2, 3, 1) - self.mean.flatten()) / self.std.flatten()
        features = self.body(normalized.permute(0, 3, 1, 2))
        levels = [features[index] for index in self.output_indices]
        return [level.permute(0, 3, 1, 2) for level in levels] if self.has_nhwc_output else levels
