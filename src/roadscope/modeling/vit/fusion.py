"""Attention-guided fusion of three of the encoder's layers (Eqs. 10 to 12)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

SCALE_COUNT = 3


def select_output_layers(depth: int) -> list[int]:
    """Return the indices of the layers to fuse: 3, 7 and 11 of 12, scaled to `depth` layers."""
    return [max(0, round(depth * (scale + 1) / SCALE_COUNT) - 1) for scale in range(SCALE_COUNT)]


class ScaleFusion(nn.Module):
    """An attention-weighted sum of the scales.

    It is initialized as their unweighted mean, which preserves pretrained features.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projections, self.keys, self.values = (
            nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(SCALE_COUNT))
            for _ in range(3)
        )
        self.query = nn.Parameter(torch.zeros(width))
        for layer in (*self.projections, *self.values):
            nn.init.eye_(layer.get_parameter("weight"))

    def project_scales(self, scales: Sequence[Tensor]) -> list[Tensor]:
        """Apply a linear projection to each of `scales` (B, 1 + P, width) (Eq. 10)."""
        return [layer(tokens) for layer, tokens in zip(self.projections, scales, strict=True)]

    def forward(self, projected_scales: Sequence[Tensor]) -> Tensor:
        """Fuse `projected_scales`, each (B, 1 + P, width), into one such tensor (Eqs. 11 and 12).

        Each image has one attention weight for each scale.
        """
        keys = [
            layer(tokens.mean(1)) for layer, tokens in zip(self.keys, projected_scales, strict=True)
        ]
        weights = (torch.stack(keys) * self.query).sum(-1).softmax(0)  # (SCALE_COUNT, B)
        values = [
            layer(tokens) for layer, tokens in zip(self.values, projected_scales, strict=True)
        ]
        return (weights[..., None, None] * torch.stack(values)).sum(0)
