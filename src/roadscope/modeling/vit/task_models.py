"""Networks on a ViT encoder: the encoder alone, an image classifier and a segmenter.

Each takes RGB `images` (B, 3, H, W) in [0, 255]. H and W must be multiples of 16.
"""

from torch import Tensor, nn

from roadscope.modeling.vit.encoder import Encoder, pool_tokens, to_feature_map

_PRIOR_MASK_LOGIT = -3


class EncoderModel(nn.Module):
    """An encoder without a head. Its keys start with `backbone.encoder`, as in a detector."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.backbone = nn.ModuleDict({"encoder": encoder})

    @property
    def encoder(self) -> Encoder:
        encoder = self.backbone["encoder"]
        assert isinstance(encoder, Encoder)
        return encoder

    def forward(self, images: Tensor) -> Tensor:
        """Return the pooled features (B, width)."""
        return pool_tokens(self.encoder(images))


class Classifier(EncoderModel):
    def __init__(self, encoder: Encoder, class_count: int) -> None:
        super().__init__(encoder)
        self.class_head = nn.Linear(encoder.width, class_count)
        nn.init.zeros_(self.class_head.weight)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits (B, class_count)."""
        return self.class_head(super().forward(images)).float()


class Segmenter(EncoderModel):
    def __init__(self, encoder: Encoder, class_count: int) -> None:
        super().__init__(encoder)
        self.upsample = nn.Sequential(
            nn.ConvTranspose2d(encoder.width, 64, 4, 4),
            nn.GELU(),
            nn.ConvTranspose2d(64, 16, 4, 4),
            nn.GELU(),
        )
        self.mask_head = nn.Conv2d(16, class_count, 1)
        nn.init.constant_(self.mask_head.get_parameter("bias"), _PRIOR_MASK_LOGIT)

    def forward(self, images: Tensor) -> Tensor:
        """Return the logits (B, class_count, H, W)."""
        features = to_feature_map(self.encoder(images), images)
        return self.mask_head(self.upsample(features)).float()
