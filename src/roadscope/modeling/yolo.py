"""The backbones and necks of YOLOv5, YOLOv8 and YOLO11, from their published descriptions."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from roadscope.modeling.architecture import CspConfig
from roadscope.modeling.avd import ActiveVision
from roadscope.modeling.backbones import Backbone
from roadscope.modeling.csp import SPPF, SiluConv, build_c2f, build_c2psa, build_c3, build_c3k2
from roadscope.modeling.pma import build_pma_block

# The block count of each stage, before the depth multiplier.
_BASE_BLOCK_COUNTS = {"v5": (3, 6, 9, 3), "v8": (3, 6, 6, 3), "11": (2, 2, 2, 2)}
# The indices in `CspBackbone.body` of the layers that output P2, P3 and P4. The last outputs P5.
_OUTPUT_LAYER_INDICES = (2, 4, 6)


def _scale_channels(config: CspConfig, channels: int) -> int:
    """Apply the channel limit and the width multiplier, and round up to a multiple of 8."""
    return math.ceil(min(channels, config.max_channels) * config.width / 8) * 8


def _scale_block_count(config: CspConfig, block_count: int) -> int:
    return max(1, round(block_count * config.depth))


class CspBackbone(Backbone):
    """A stem, four stages of a strided convolution and a CSP block, and then SPPF.

    With `use_pma`, PMA replaces the last stage's CSP block. With `use_avd`, AVD replaces SPPF.
    """

    def __init__(self, config: CspConfig, use_pma: bool = False, use_avd: bool = False) -> None:
        super().__init__()
        channels = _scale_channels(config, 64)
        layers: list[nn.Module] = [SiluConv(3, channels, 6 if config.family == "v5" else 3, 2)]
        self.channels = []
        for stage_index, base_block_count in enumerate(_BASE_BLOCK_COUNTS[config.family]):
            stage_channels = _scale_channels(config, 128 << stage_index)
            block_count = _scale_block_count(config, base_block_count)
            layers.append(SiluConv(channels, stage_channels, 3, 2))
            channels = stage_channels
            if use_pma and stage_index == 3:
                layers.append(build_pma_block(channels, block_count))
            elif config.family == "11":
                is_late_stage = stage_index >= 2
                if not is_late_stage:
                    channels = _scale_channels(config, 256 << stage_index)
                hidden_channels = channels // (2 if is_late_stage else 4)
                layers.append(
                    build_c3k2(
                        stage_channels, channels, hidden_channels, block_count, use_c3=is_late_stage
                    )
                )
            else:
                build_block = build_c3 if config.family == "v5" else build_c2f
                layers.append(build_block(channels, channels, block_count, shortcut=True))
            self.channels.append(channels)
        layers.append(ActiveVision(channels) if use_avd else SPPF(channels))
        if config.family == "11":
            layers.append(build_c2psa(channels, _scale_block_count(config, 2)))
        self.body = nn.Sequential(*layers)

    def get_layers(self) -> list[nn.Module]:
        return list(self.body)

    def forward(self, images: Tensor) -> list[Tensor]:
        features, levels = images / 255, []
        for index, layer in enumerate(self.body):
            features = layer(features)
            if index in _OUTPUT_LAYER_INDICES:
                levels.append(features)
        return [*levels, features]


class PanNeck(nn.Module):
    """A path aggregation network: top-down and bottom-up, merging levels by concatenation.

    In attribute names, `fine`, `middle` and `coarse` are P3, P4 and P5 (strides 8, 16 and 32).
    """

    def __init__(self, in_channels: Sequence[int], config: CspConfig) -> None:
        super().__init__()
        self.channels = [_scale_channels(config, channels) for channels in (256, 512, 1024)]
        p3_channels, p4_channels, p5_channels = self.channels
        is_v5 = config.family == "v5"
        block_count = _scale_block_count(config, 2 if config.family == "11" else 3)

        def build_block(block_in: int, block_out: int, is_last: bool = False) -> nn.Module:
            if config.family == "11":
                return build_c3k2(block_in, block_out, block_out // 2, block_count, use_c3=is_last)
            build_csp = build_c3 if is_v5 else build_c2f
            return build_csp(block_in, block_out, block_count, shortcut=False)

        # Only YOLOv5 reduces a level's channels before it upsamples the level.
        p5_lateral_channels = p4_channels if is_v5 else in_channels[2]
        p4_lateral_channels = p3_channels if is_v5 else p4_channels
        self.reduce_coarse = (
            SiluConv(in_channels[2], p5_lateral_channels) if is_v5 else nn.Identity()
        )
        self.down_middle = build_block(p5_lateral_channels + in_channels[1], p4_channels)
        self.reduce_middle = SiluConv(p4_channels, p4_lateral_channels) if is_v5 else nn.Identity()
        self.out_fine = build_block(p4_lateral_channels + in_channels[0], p3_channels)
        self.shrink_fine = SiluConv(p3_channels, p3_channels, 3, 2)
        self.out_middle = build_block(p3_channels + p4_lateral_channels, p4_channels)
        self.shrink_middle = SiluConv(p4_channels, p4_channels, 3, 2)
        self.out_coarse = build_block(p4_channels + p5_lateral_channels, p5_channels, is_last=True)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Map each of the three `levels` (B, in_channels[i], H, W) to (B, channels[i], H, W)."""

        def concatenate_upsampled(coarser_level: Tensor, level: Tensor) -> Tensor:
            return torch.cat([interpolate(coarser_level, scale_factor=2), level], 1)

        p5_lateral = self.reduce_coarse(levels[2])
        p4_top_down = self.down_middle(concatenate_upsampled(p5_lateral, levels[1]))
        p4_lateral = self.reduce_middle(p4_top_down)
        p3 = self.out_fine(concatenate_upsampled(p4_lateral, levels[0]))
        p4 = self.out_middle(torch.cat([self.shrink_fine(p3), p4_lateral], 1))
        p5 = self.out_coarse(torch.cat([self.shrink_middle(p4), p5_lateral], 1))
        return [p3, p4, p5]
