"""The reconstruction decoder and the contrastive projector, which only pretraining uses."""

import torch
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from roadscope.modeling.vit.saliency import PATCH_SIZE

_CHANNELS_PER_HEAD = 64
_PROJECTION_WIDTH = 128


def patchify(images: Tensor) -> Tensor:
    """Split `images` (B, 3, H, W) into flattened patches (B, P, 16 · 16 · 3)."""
    patches = images.unfold(2, PATCH_SIZE, PATCH_SIZE).unfold(3, PATCH_SIZE, PATCH_SIZE)
    return patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)


def unpatchify(patches: Tensor, grid_size: int) -> Tensor:
    """Join `patches` (B, grid_size², 16 · 16 · 3) into square, channels-last (B, H, W, 3)."""
    patch_grid = patches.reshape(-1, grid_size, grid_size, PATCH_SIZE, PATCH_SIZE, 3)
    return patch_grid.transpose(2, 3).flatten(3, 4).flatten(1, 2)


class Decoder(nn.Module):
    """A masked-autoencoder decoder, which reconstructs masked patches from the visible tokens."""

    positions: Tensor  # (grid_size², width)

    def __init__(self, encoder_width: int, depth: int, width: int, grid_size: int) -> None:
        super().__init__()
        self.narrow = nn.Linear(encoder_width, width)  # the input projection
        self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        positions = build_sincos2d_pos_embed([grid_size, grid_size], width)
        self.register_buffer("positions", positions, persistent=False)
        head_count = max(1, width // _CHANNELS_PER_HEAD)
        self.blocks = nn.Sequential(
            *(Block(width, head_count, qkv_bias=True) for _ in range(depth))
        )
        # The output projection, to pixel values.
        self.paint = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * PATCH_SIZE**2))

    def forward(self, tokens: Tensor, visible_indices: Tensor, masked_indices: Tensor) -> Tensor:
        """Return the normalized pixels (B, M, 16 · 16 · 3) of the masked patches.

        `tokens` is (B, 1 + V, encoder_width), `visible_indices` is (B, V), and `masked_indices`
        is (B, M).
        """
        projected_tokens = self.narrow(tokens)
        sequence = [
            projected_tokens[:, :1],
            projected_tokens[:, 1:] + self.positions[visible_indices],
            self.mask_token + self.positions[masked_indices],
        ]
        return self.paint(self.blocks(torch.cat(sequence, 1))[:, tokens.shape[1] :])


def build_projector(encoder_width: int) -> nn.Module:
    """Build the contrastive head, which maps (B, encoder_width) to (B, 128).

    Its two hidden layers are 2048 wide for ViT-B, and proportionally wide for other encoders.
    """
    hidden_width = encoder_width * 8 // 3
    return nn.Sequential(
        nn.Linear(encoder_width, hidden_width, bias=False),
        nn.BatchNorm1d(hidden_width),
        nn.ReLU(),
        nn.Linear(hidden_width, hidden_width, bias=False),
        nn.BatchNorm1d(hidden_width),
        nn.ReLU(),
        nn.Linear(hidden_width, _PROJECTION_WIDTH, bias=False),
        nn.BatchNorm1d(_PROJECTION_WIDTH, affine=False),
    )
