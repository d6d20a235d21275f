"""The strip branch and gate of the slender-aware detection head (the MSCA paper, Eq. 5)."""

import torch
from torch import Tensor, nn

from roadscope.modeling.blocks import ActivationFactory, ConvBlock

STRIP_LENGTH = 7
_SQUARE_DOMINANT_LOGIT = 2


class SlenderBranch(nn.Module):
    """Strip convolutions, gated per channel with the box tower's square (3×3) convolution."""

    def __init__(self, in_channels: int, out_channels: int, activation: ActivationFactory) -> None:
        super().__init__()
        self.strips = nn.Sequential(
            ConvBlock(in_channels, out_channels, (1, STRIP_LENGTH), activation=activation),
            ConvBlock(out_channels, out_channels, (STRIP_LENGTH, 1), activation=activation),
        )
        self.gate = nn.Parameter(torch.zeros(out_channels))

    def init_near_identity(self) -> None:
        """Bias the gate toward the square convolution, for insertion into a trained network."""
        nn.init.constant_(self.gate, _SQUARE_DOMINANT_LOGIT)

    def forward(self, features: Tensor, square_output: Tensor) -> Tensor:
        """Blend the strips' output for `features` (B, in_channels, H, W) with `square_output`.

        `square_output` and the result are (B, out_channels, H, W).
        """
        square_weight = self.gate.sigmoid()[:, None, None].to(square_output.dtype)
        return square_weight * square_output + (1 - square_weight) * self.strips(features)
