"""Position-modulated attention (the AVD-YOLO paper, Eqs. 1 to 11)."""

import torch
from timm.layers import DropPath, Mlp
from torch import Tensor, nn

from roadscope.modeling.csp import C3

HEAD_COUNT = 4
_DROP_PATH_RATE = 0.05


class DecayingAttention(nn.Module):
    """Axial attention along rows and then columns, with weights that decay with distance."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query, self.key, self.value, self.out = (
            nn.Linear(channels, channels) for _ in range(4)
        )
        self.local = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        # Each head's decay rate γ is sigmoid(decay). The initial decay lengths are 4 to 32 cells.
        self.decay = nn.Parameter(torch.logit(1 - 2 ** -torch.linspace(2, 5, HEAD_COUNT)))

    def forward(self, tokens: Tensor) -> Tensor:
        """Map `tokens` (B, H, W, C) to the same shape."""
        value_map = self.value(tokens)
        query, key, value = (  # each (B, heads, H, W, channels per head)
            projection.unflatten(3, (HEAD_COUNT, -1)).permute(0, 3, 1, 2, 4)
            for projection in (self.query(tokens), self.key(tokens), value_map)
        )
        row_output = self._apply_axial_attention(query, key, value)
        column_output = self._apply_axial_attention(
            query.transpose(2, 3), key.transpose(2, 3), row_output.transpose(2, 3)
        )
        local_context = self.local(value_map.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.out(column_output.permute(0, 3, 2, 1, 4).flatten(3) + local_context)

    def _apply_axial_attention(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Attend along axis L. The inputs and the result are (B, heads, M, L, channels per head).

        The decay is applied after the softmax (Eqs. 4 and 5).
        """
        positions = torch.arange(query.shape[3], device=query.device, dtype=torch.float32)
        distances = (positions[:, None] - positions).abs()
        decay = self.decay.sigmoid()[:, None, None, None] ** distances
        return ((query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) * decay) @ value


class PositionalModulator(nn.Module):
    """Three residual steps: position encoding, attention and a feed-forward (Eqs. 9 to 11)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.attend = nn.Sequential(nn.LayerNorm(channels), DecayingAttention(channels))
        self.feed = nn.Sequential(nn.LayerNorm(channels), Mlp(channels, 2 * channels))
        self.drop_path = DropPath(_DROP_PATH_RATE)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        tokens = (features + self.position(features)).permute(0, 2, 3, 1)
        tokens = tokens + self.drop_path(self.attend(tokens))
        return (tokens + self.drop_path(self.feed(tokens))).permute(0, 3, 1, 2)


def build_pma_block(channels: int, block_count: int = 1) -> C3:
    """Build a C3 with `block_count` positional modulators in place of its bottlenecks."""
    return C3(channels, channels, (PositionalModulator(channels // 2) for _ in range(block_count)))
