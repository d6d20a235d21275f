"""The network configuration that a checkpoint stores, from which the network is rebuilt."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from roadscope.utils.codec import Codec, Field, define_dict, define_keys, define_model

PaperModule = Literal["msca", "sadh", "pma", "avd"]


class _FrozenConfig(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class CspConfig(_FrozenConfig):
    """A YOLO family, with the multipliers of its block counts (`depth`) and channels (`width`)."""

    family: Literal["v5", "v8", "11"]
    depth: float
    width: float
    max_channels: int = 1024  # applied before the width multiplier


class EncoderConfig(_FrozenConfig):
    """The configuration of a vision transformer with 16×16 patches."""

    width: int  # embedding dimension
    depth: int  # number of transformer blocks
    heads: int  # number of attention heads
    grid: int = 14  # patches along each edge of the stored position embedding
    layer_scale: bool = False
    norm_epsilon: float = 1e-6
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)  # input normalization, for RGB in [0, 1]
    std: tuple[float, float, float] = (0.5, 0.5, 0.5)
    fusion: bool = False  # whether the encoder has a ScaleFusion
    prompts: bool = False  # whether the encoder has a PromptGenerator


class Architecture(_FrozenConfig):
    """The configuration of a network, apart from its task and classes.

    `backbone` is "csp" or a timm model name. If `encoder` is set, it is instead the Hugging Face
    Hub name of the encoder's pretrained weights. If `csp` is set, a detector uses that YOLO
    family's neck and head; otherwise it uses `LightNeck` with `neck_channels`, and `SharedHead`.
    """

    backbone: str
    drop_last_stages: int = 0
    neck_channels: tuple[int, int, int] = (48, 96, 128)
    csp: CspConfig | None = None
    encoder: EncoderConfig | None = None
    modules: tuple[PaperModule, ...] = ()

    def replace_encoder_config(self, **changes: bool | int) -> Architecture:
        """Return a copy with `changes` applied to the fields of `encoder`, which must be set."""
        assert self.encoder
        return self.model_copy(update={"encoder": self.encoder.model_copy(update=changes)})


_CSP_SCHEMA = define_dict(define_keys("family", "depth", "width", "max_channels"))
_ENCODER_SCHEMA = define_dict(
    [
        *define_keys("width", "depth", "heads", "grid", "layer_scale", "norm_epsilon"),
        *define_keys("mean", "std", "fusion", "prompts"),
    ]
)


def build_architecture_codec(version: int) -> Codec[Architecture]:
    """Return the codec of the `architecture` metadata in a checkpoint of format `version`."""
    fields = [
        *define_keys("backbone", "drop_last_stages", "neck_channels"),
        Field("csp", _CSP_SCHEMA, required=False),
        Field("encoder", _ENCODER_SCHEMA, required=False),
        *define_keys("modules", required=version >= 2),
    ]
    return Codec("architecture", define_model(Architecture, fields, exclude_none=True))
