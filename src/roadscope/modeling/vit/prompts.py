"""Visual prompts for every layer of a frozen encoder (Eq. 14)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

PROMPT_TOKEN_COUNT = 10
_HIDDEN_WIDTH = 256
_SALIENCY_GRID_SIZE = 7


class PromptGenerator(nn.Module):
    """Learned prompt tokens for each layer, plus a per-image offset that all layers share."""

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(depth, PROMPT_TOKEN_COUNT, width))
        self.offset = nn.Sequential(
            nn.Linear(width + _SALIENCY_GRID_SIZE**2, _HIDDEN_WIDTH),
            nn.GELU(),
            nn.Linear(_HIDDEN_WIDTH, PROMPT_TOKEN_COUNT * width),
        )
        for parameter in self.offset[-1].parameters():
            nn.init.zeros_(parameter)

    def forward(self, features: Tensor, saliency: Tensor) -> Tensor:
        """Return the prompts (depth, B, PROMPT_TOKEN_COUNT, width).

        `features` is (B, width). `saliency` is (B, 1, H / 16, W / 16), with a mean of 1.
        """
        saliency = interpolate(saliency, (_SALIENCY_GRID_SIZE,) * 2, mode="bilinear").flatten(1)
        offsets = self.offset(torch.cat([features, saliency - 1], 1))
        offsets = offsets.unflatten(1, (PROMPT_TOKEN_COUNT, -1))
        return self.tokens[:, None] + offsets
