"""The feature pyramid neck of the road presets."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import interpolate

from roadscope.modeling.blocks import ConvBlock, StripContext


class LightNeck(nn.Module):
    """A top-down and bottom-up feature pyramid that merges levels by addition.

    Its convolutions are dense and narrow, so a CPU runs them near its peak throughput, both in INT8
    and in training. In attribute names, `fine`, `middle` and `coarse` are P3, P4 and P5 (strides 8,
    16 and 32).
    """

    def __init__(self, in_channels: Sequence[int], out_channels: Sequence[int]) -> None:
        super().__init__()
        p3_channels, p4_channels, p5_channels = self.channels = list(out_channels)
        self.lateral = nn.ModuleList(map(ConvBlock, in_channels, out_channels, strict=True))
        self.context = StripContext(p5_channels)
        self.coarse_to_middle = ConvBlock(p5_channels, p4_channels)
        self.mix_middle = ConvBlock(p4_channels, p4_channels, 3)
        self.middle_to_fine = ConvBlock(p4_channels, p3_channels)
        self.mix_fine = ConvBlock(p3_channels, p3_channels, 3)
        self.fine_to_middle = ConvBlock(p3_channels, p4_channels, 3, stride=2)
        self.out_middle = ConvBlock(p4_channels, p4_channels, 3)
        self.middle_to_coarse = ConvBlock(p4_channels, p5_channels, 3, stride=2)

    def forward(self, levels: Sequence[Tensor]) -> list[Tensor]:
        """Map each of the three `levels` (B, in_channels[i], H, W) to (B, channels[i], H, W)."""
        p3, p4, p5 = (conv(level) for conv, level in zip(self.lateral, levels, strict=True))
        p5 = self.context(p5)
        p4 = self.mix_middle(p4 + interpolate(self.coarse_to_middle(p5), scale_factor=2))
        p3 = self.mix_fine(p3 + interpolate(self.middle_to_fine(p4), scale_factor=2))
        p4 = self.out_middle(p4 + self.fine_to_middle(p3))
        return [p3, p4, p5 + self.middle_to_coarse(p4)]
