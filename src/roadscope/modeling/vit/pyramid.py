"""A ViT encoder as a detector's backbone (after Li et al., ViTDet, 2022)."""

from torch import Tensor, nn

from roadscope.modeling.architecture import EncoderConfig
from roadscope.modeling.backbones import Backbone
from roadscope.modeling.vit.encoder import Encoder, to_feature_map
from roadscope.modeling.vit.hub import load_hub_weights


class EncoderBackbone(Backbone):
    """A feature pyramid from the encoder's three output layers, which are all at stride 16.

    The first two are upsampled to strides 4 (`detail`) and 8 (`fine`). The last is used as it is,
    and also pooled to stride 32 (`coarse`). With `pretrained`, the Hub model `name` is loaded.
    """

    def __init__(self, config: EncoderConfig, name: str, pretrained: bool) -> None:
        super().__init__()
        self.encoder = Encoder(config.model_copy(update={"fusion": False}))
        if pretrained:
            load_hub_weights(self.encoder, name)
        self.channels = [32, config.width // 2, config.width, config.width]
        self.detail = nn.ConvTranspose2d(config.width, self.channels[0], 4, 4)
        self.fine = nn.ConvTranspose2d(config.width, self.channels[1], 2, 2)
        self.coarse = nn.AvgPool2d(2)

    def get_layers(self) -> list[nn.Module]:
        return [self.encoder.patches, *self.encoder.blocks]

    def forward(self, images: Tensor) -> list[Tensor]:
        shallow, intermediate, deep = (
            to_feature_map(tokens, images) for tokens in self.encoder.forward_scales(images)
        )
        return [self.detail(shallow), self.fine(intermediate), deep, self.coarse(deep)]
