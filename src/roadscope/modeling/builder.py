"""Construction of the network for a task."""

from torch import nn

from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import ModelInfo
from roadscope.modeling.architecture import Architecture
from roadscope.modeling.detector import build_detector
from roadscope.modeling.vit.encoder import Encoder
from roadscope.modeling.vit.hub import load_hub_weights
from roadscope.modeling.vit.task_models import Classifier, EncoderModel, Segmenter

TRAINING_ONLY_MODULE = "training_only"  # the name of the submodule that checkpoints omit


def build_network(
    architecture: Architecture, info: ModelInfo, pretrained: bool = False
) -> nn.Module:
    """Build the network for `info.task`. With `pretrained`, load the backbone's public weights."""
    if info.task == "detect":
        return build_detector(architecture, len(info.classes), len(info.mask_classes), pretrained)
    if not architecture.encoder:
        raise RoadscopeError(
            f"The task {info.task!r} requires a ViT encoder, such as the preset vit-small or a "
            f"checkpoint from `pretrain`, got the backbone {architecture.backbone!r}."
        )
    encoder = Encoder(architecture.encoder)
    if pretrained:
        load_hub_weights(encoder, architecture.backbone)
    if info.task == "classify":
        return Classifier(encoder, len(info.classes))
    if info.task == "segment":
        return Segmenter(encoder, len(info.mask_classes))
    return EncoderModel(encoder)
