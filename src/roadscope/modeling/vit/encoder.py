"""The vision transformer that all self-supervised tasks share."""

from functools import partial

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn.functional import interpolate

from roadscope.modeling.architecture import EncoderConfig
from roadscope.modeling.vit.fusion import ScaleFusion, select_output_layers
from roadscope.modeling.vit.prompts import PROMPT_TOKEN_COUNT, PromptGenerator
from roadscope.modeling.vit.saliency import PATCH_SIZE, compute_texture_saliency


def pool_tokens(tokens: Tensor) -> Tensor:
    """Pool `tokens` (B, 1 + P, width) to (B, width): the mean of class token and mean patch."""
    return (tokens[:, 0] + tokens[:, 1:].mean(1)) / 2


def to_feature_map(tokens: Tensor, images: Tensor) -> Tensor:
    """Reshape the `tokens` (B, 1 + P, width) of `images` (B, 3, H, W) to (B, width, H/16, W/16)."""
    grid_shape = (images.shape[2] // PATCH_SIZE, images.shape[3] // PATCH_SIZE)
    return tokens[:, 1:].unflatten(1, grid_shape).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """A vision transformer with optional multi-scale fusion and visual prompts.

    Its methods take RGB `images` (B, 3, H, W) in [0, 255]. H and W must be multiples of 16.
    """

    mean: Tensor  # (1, 3, 1, 1), for RGB in [0, 255]
    std: Tensor

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.width, self.output_layer_indices = config.width, select_output_layers(config.depth)
        norm_layer = partial(nn.LayerNorm, eps=config.norm_epsilon)
        for key in ("mean", "std"):
            values = Tensor(getattr(config, key)).view(1, 3, 1, 1) * 255
            self.register_buffer(key, values, persistent=False)
        self.patches = nn.Conv2d(3, config.width, PATCH_SIZE, PATCH_SIZE)
        self.class_token = nn.Parameter(0.02 * torch.randn(config.width))
        self.positions = nn.Parameter(0.02 * torch.randn(1, config.width, config.grid, config.grid))
        self.blocks = nn.ModuleList(
            Block(
                config.width,
                config.heads,
                qkv_bias=True,
                init_values=1.0 if config.layer_scale else None,
                norm_layer=norm_layer,  # type: ignore[arg-type]
            )
            for _ in range(config.depth)
        )
        self.norm = norm_layer(config.width)
        self.fusion = ScaleFusion(config.width) if config.fusion else None
        self.prompts = PromptGenerator(config.width, config.depth) if config.prompts else None

    def embed_patches(self, images: Tensor, visible_indices: Tensor | None = None) -> Tensor:
        """Return the class token and the patch embeddings, as (B, 1 + P, width).

        With `visible_indices` (B, V), only those patches are included, so P is V.
        """
        patches = self.patches((images - self.mean) / self.std)
        positions = interpolate(self.positions, patches.shape[2:], mode="bilinear")
        tokens = (patches + positions).flatten(2).mT
        if visible_indices is not None:
            tokens = tokens.take_along_dim(visible_indices[..., None], 1)
        return torch.cat([self.class_token.expand(tokens.shape[0], 1, -1), tokens], 1)

    def forward_scales(
        self, images: Tensor, visible_indices: Tensor | None = None, use_prompts: bool = True
    ) -> list[Tensor]:
        """Return the normalized tokens (B, 1 + P, width) of each of the three output layers.

        `visible_indices` is as in `embed_patches`.
        """
        tokens, layer_outputs = self.embed_patches(images, visible_indices), []
        prompts = self._generate_prompts(images, tokens) if use_prompts and self.prompts else None
        for index, block in enumerate(self.blocks):
            if prompts is None:
                tokens = block(tokens)
            else:
                tokens = block(torch.cat([prompts[index], tokens], 1))[:, PROMPT_TOKEN_COUNT:]
            layer_outputs.append(tokens)
        return [self.norm(layer_outputs[index]) for index in self.output_layer_indices]

    def forward(self, images: Tensor, use_prompts: bool = True) -> Tensor:
        """Return the fused tokens (B, 1 + P, width) or, without fusion, the last layer's."""
        scales = self.forward_scales(images, use_prompts=use_prompts)
        return self.fusion(self.fusion.project_scales(scales)) if self.fusion else scales[-1]

    def _generate_prompts(self, images: Tensor, tokens: Tensor) -> Tensor:
        """Return the prompts (depth, B, PROMPT_TOKEN_COUNT, width) for the embedded `tokens`.

        The generator takes the middle layer's output, so the first half of the blocks runs once
        more, without prompts.
        """
        assert self.prompts
        with torch.no_grad():
            for block in list(self.blocks)[: len(self.blocks) // 2]:
                tokens = block(tokens)
            features, saliency = pool_tokens(self.norm(tokens)), compute_texture_saliency(images)
        return self.prompts(features, saliency)
