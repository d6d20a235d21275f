"""Multi-scale coordinate attention (the MSCA paper, Eqs. 1 to 4)."""

import torch
from torch import Tensor, nn

from roadscope.modeling.blocks import ConvBlock

REDUCTION_RATIO = 6  # the ratio that is closest to the paper's 0.4 M added parameters
KERNEL_SIZES = (3, 5)
_OPEN_GATE_LOGIT = 2


class CoordinateAttention(nn.Module):
    """Gates each row and column of a feature map by its mean and the means of its neighbors."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = max(8, round(channels / REDUCTION_RATIO / 8) * 8)

        def build_strip_convs() -> nn.ModuleList:
            return nn.ModuleList(
                nn.Conv2d(hidden_channels, hidden_channels, (k, 1), padding=(k // 2, 0), bias=False)
                for k in KERNEL_SIZES
            )

        self.reduce = ConvBlock(channels, hidden_channels, activation=nn.Hardswish)
        self.pointwise = nn.Conv2d(hidden_channels, hidden_channels, 1, bias=False)
        self.along_height, self.along_width = build_strip_convs(), build_strip_convs()
        self.fuse = ConvBlock(3 * hidden_channels, hidden_channels, activation=nn.Hardswish)
        self.rows, self.columns = (nn.Conv2d(hidden_channels, channels, 1) for _ in range(2))

    def init_near_identity(self) -> None:
        """Make the gates uniform and nearly open, for insertion into a trained network."""
        for gate in (self.rows, self.columns):
            nn.init.zeros_(gate.weight)
            nn.init.constant_(gate.get_parameter("bias"), _OPEN_GATE_LOGIT)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        height = features.shape[2]
        # The row means and the column means are concatenated to (B, C, H + W, 1).
        strips = self.reduce(torch.cat([features.mean(3), features.mean(2)], 2)[..., None])
        # Convolve the two strips separately, so that no kernel spans the boundary between them.
        scales = [
            torch.cat([height_conv(strips[:, :, :height]), width_conv(strips[:, :, height:])], 2)
            for height_conv, width_conv in zip(self.along_height, self.along_width, strict=True)
        ]
        fused = self.fuse(torch.cat([self.pointwise(strips), *scales], 1))
        row_gates = self.rows(fused[:, :, :height]).sigmoid()
        return features * row_gates * self.columns(fused[:, :, height:]).sigmoid().mT
