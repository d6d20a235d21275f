"""The one-stage detector: a backbone, a neck, a box head and an optional mask head."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from roadscope.modeling.architecture import Architecture
from roadscope.modeling.avd import ActiveVision
from roadscope.modeling.backbones import STRIDES, Backbone, TimmBackbone
from roadscope.modeling.blocks import Residual
from roadscope.modeling.heads import BoxHead, CellPredictions, DecoupledHead, MaskHead, SharedHead
from roadscope.modeling.msca import CoordinateAttention
from roadscope.modeling.necks import LightNeck
from roadscope.modeling.pma import build_pma_block
from roadscope.modeling.vit.pyramid import EncoderBackbone
from roadscope.modeling.yolo import CspBackbone, PanNeck


class DetectorOutput(NamedTuple):
    """A detector's predictions, and the feature maps that distillation compares."""

    cells: CellPredictions
    mask_logits: Tensor | None  # (B, mask classes, H / 2, W / 2); None without a mask head
    backbone_levels: list[Tensor]  # each (B, C, H / stride, W / stride), at strides 8, 16 and 32
    neck_levels: list[Tensor]  # at the same strides


class Detector(nn.Module):
    """An anchor-free detector.

    `context` is applied to the backbone's last level, and one module of `attention` to each of the
    neck's levels. Pn is the pyramid level at stride 2^n.
    """

    def __init__(
        self,
        backbone: Backbone,
        context: nn.Module,
        neck: LightNeck | PanNeck,
        attention: Sequence[nn.Module],
        box_head: BoxHead,
        mask_head: MaskHead | None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.context = context
        self.neck = neck
        self.attention = nn.ModuleList(attention)
        self.box_head = box_head
        self.mask_head = mask_head

    def forward(self, images: Tensor) -> DetectorOutput:
        """Predict on RGB `images` (B, 3, H, W) in [0, 255]. H and W must be multiples of 32."""
        p2, p3, p4, p5 = self.backbone(images)
        backbone_levels = [p3, p4, self.context(p5)]
        neck_levels = [
            attention(level)
            for attention, level in zip(self.attention, self.neck(backbone_levels), strict=True)
        ]
        mask_logits = self.mask_head(p2, neck_levels[0]) if self.mask_head else None
        return DetectorOutput(self.box_head(neck_levels), mask_logits, backbone_levels, neck_levels)


def build_detector(
    architecture: Architecture, class_count: int, mask_class_count: int, pretrained: bool = False
) -> Detector:
    """Build the detector of `architecture`. It has no mask head if `mask_class_count` is 0."""
    csp_config, use_sadh = architecture.csp, "sadh" in architecture.modules
    backbone, context = _build_backbone(architecture, pretrained)
    neck: LightNeck | PanNeck
    box_head: BoxHead
    if csp_config:
        neck = PanNeck(backbone.channels[1:], csp_config)
        box_head = DecoupledHead(
            neck.channels, class_count, STRIDES[1:], use_sadh, separable=csp_config.family == "11"
        )
    else:
        neck = LightNeck(backbone.channels[1:], architecture.neck_channels)
        box_head = SharedHead(neck.channels, class_count, STRIDES[1:], use_sadh)
    attention = [
        CoordinateAttention(channels) if "msca" in architecture.modules else nn.Identity()
        for channels in neck.channels
    ]
    mask_head = None
    if mask_class_count:
        mask_head = MaskHead(backbone.channels[0], neck.channels[0], mask_class_count)
    return Detector(backbone, context, neck, attention, box_head, mask_head)


def _build_backbone(architecture: Architecture, pretrained: bool) -> tuple[Backbone, nn.Module]:
    """Return the backbone, and the context module that follows its last level.

    In a CSP backbone, PMA and AVD replace blocks. Other backbones have no such blocks, so PMA and
    AVD become residual blocks of the context module.
    """
    modules = architecture.modules
    if architecture.backbone == "csp" and architecture.csp:
        return CspBackbone(architecture.csp, "pma" in modules, "avd" in modules), nn.Identity()
    backbone: Backbone
    if architecture.encoder:
        backbone = EncoderBackbone(architecture.encoder, architecture.backbone, pretrained)
    else:
        backbone = TimmBackbone(architecture.backbone, pretrained, architecture.drop_last_stages)
    context = nn.Sequential()
    for name, build_block in (("pma", build_pma_block), ("avd", ActiveVision)):
        if name in modules:
            block = build_block(backbone.channels[-1])
            # A zero scale in the last batch norm initializes the residual block as the identity.
            nn.init.zeros_(block.get_parameter("merge.1.weight"))
            context.add_module(name, Residual(block))
    return backbone, context
