"""The detector's box heads and mask head."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from roadscope.modeling.blocks import ConvBlock
from roadscope.modeling.csp import SiluConv
from roadscope.modeling.sadh import SlenderBranch

DISTANCE_BINS = 16
MASK_STRIDE = 2
_MASK_UPSCALE_FACTOR = 8 // MASK_STRIDE  # the mask head's convolutions run at stride 8
_PRIOR_CLASS_PROBABILITY = 0.002
_PRIOR_LOGIT_PER_BIN = -0.4
_SUPPRESSED_LOGIT = -12


class CellPredictions(NamedTuple):
    """The predictions at the N cells (anchor points) of all pyramid levels."""

    class_logits: Tensor  # (B, N, classes)
    distance_logits: Tensor  # (B, N, 4, DISTANCE_BINS): left, top, right, bottom, in strides
    centers: Tensor  # (N, 2): x and y in pixels
    strides: Tensor  # (N, 1), in pixels

    def decode_boxes(self) -> Tensor:
        """Return the xyxy boxes (B, N, 4), in pixels."""
        return decode_boxes(self.distance_logits, self.centers, self.strides)


def decode_boxes(distance_logits: Tensor, centers: Tensor, strides: Tensor) -> Tensor:
    """Return xyxy boxes (..., N, 4) in pixels. Each edge is the mean of its distribution.

    `distance_logits` is (..., N, 4, DISTANCE_BINS), `centers` is (N, 2) and `strides` is (N, 1).
    """
    bins = torch.arange(DISTANCE_BINS, device=strides.device, dtype=strides.dtype)
    distances = (distance_logits.softmax(-1) @ bins[:, None])[..., 0] * strides
    return torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], -1)


def compute_cell_centers(features: Tensor, stride: int) -> Tensor:
    """Return the cell centers (H·W, 2) of `features` (B, C, H, W), as x and y in input pixels."""
    rows, columns = (torch.arange(size, device=features.device) for size in features.shape[2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y], -1).reshape(-1, 2) + 0.5) * stride


def _flatten_cells(features: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, H·W, C). This makes no copy in channels-last memory format."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


class BoxHead(nn.Module):
    """The base class of anchor-free heads.

    Each cell predicts class logits, and a distribution over the distance to each edge of its box.
    `towers` holds each level's classification tower. `tower_channels` holds, for each level, the
    channel counts of the two maps that `forward_towers` returns.
    """

    def __init__(
        self,
        towers: Sequence[nn.Module],
        tower_channels: Sequence[tuple[int, int]],
        class_count: int,
        strides: Sequence[int],
    ) -> None:
        super().__init__()
        self.strides = list(strides)
        self.towers = nn.ModuleList(towers)
        self.classify = nn.ModuleList(
            nn.Conv2d(class_channels, class_count, 1) for class_channels, _ in tower_channels
        )
        self.locate = nn.ModuleList(
            nn.Conv2d(box_channels, 4 * DISTANCE_BINS, 1) for _, box_channels in tower_channels
        )
        # The initial biases predict rare objects a few cells wide, which speeds up early training.
        distance_bias = _PRIOR_LOGIT_PER_BIN * torch.arange(DISTANCE_BINS).repeat(4)
        for class_conv, box_conv in zip(self.classify, self.locate, strict=True):
            nn.init.constant_(class_conv.get_parameter("bias"), math.log(_PRIOR_CLASS_PROBABILITY))
            box_conv.get_parameter("bias").data.copy_(distance_bias)

    def forward_towers(self, level_index: int, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the classification and box features, each (B, C', H, W), for (B, C, H, W)."""
        raise NotImplementedError

    def forward(self, levels: Sequence[Tensor]) -> CellPredictions:
        """Predict on `levels`, one (B, C, H / stride, W / stride) feature map for each stride."""
        class_logits, distance_logits, centers, strides = [], [], [], []
        for level_index, stride in enumerate(self.strides):
            class_features, box_features = self.forward_towers(level_index, levels[level_index])
            class_logits.append(_flatten_cells(self.classify[level_index](class_features)))
            distance_logits.append(_flatten_cells(self.locate[level_index](box_features)))
            centers.append(compute_cell_centers(box_features, stride))
            strides.append(torch.full_like(centers[-1][:, :1], stride))
        return CellPredictions(
            torch.cat(class_logits, 1).float(),
            torch.cat(distance_logits, 1).unflatten(2, (4, DISTANCE_BINS)).float(),
            torch.cat(centers),
            torch.cat(strides),
        )


class SharedHead(BoxHead):
    """A head in which classification and box regression share one convolution on each level."""

    def __init__(
        self, in_channels: Sequence[int], class_count: int, strides: Sequence[int], use_sadh: bool
    ) -> None:
        towers = [ConvBlock(channels, channels, 3) for channels in in_channels]
        tower_channels = [(channels, channels) for channels in in_channels]
        super().__init__(towers, tower_channels, class_count, strides)
        self.slender = nn.ModuleList(
            SlenderBranch(channels, channels, nn.ReLU) for channels in in_channels if use_sadh
        )

    def forward_towers(self, level_index: int, features: Tensor) -> tuple[Tensor, Tensor]:
        shared_features = self.towers[level_index](features)
        if self.slender:
            return shared_features, self.slender[level_index](features, shared_features)
        return shared_features, shared_features


class DecoupledHead(BoxHead):
    """YOLOv8's head, with separate towers for classification and box regression.

    With `separable`, the classification tower uses depthwise separable convolutions, as in YOLO11.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        class_count: int,
        strides: Sequence[int],
        use_sadh: bool,
        separable: bool,
    ) -> None:
        class_channels = max(in_channels[0], min(class_count, 100))
        box_channels = max(4 * DISTANCE_BINS, in_channels[0] // 4)

        def build_class_layers(channels: int) -> list[nn.Module]:
            if separable:
                depthwise = SiluConv(channels, channels, 3, groups=channels)
                return [depthwise, SiluConv(channels, class_channels)]
            return [SiluConv(channels, class_channels, 3)]

        towers = [
            nn.Sequential(*build_class_layers(channels), *build_class_layers(class_channels))
            for channels in in_channels
        ]
        tower_channels = [(class_channels, box_channels)] * len(in_channels)
        super().__init__(towers, tower_channels, class_count, strides)
        # The box tower is `square`, optionally gated with `slender`, and then `refine`.
        self.square = nn.ModuleList(SiluConv(channels, box_channels, 3) for channels in in_channels)
        self.slender = nn.ModuleList(
            SlenderBranch(channels, box_channels, nn.SiLU) for channels in in_channels if use_sadh
        )
        self.refine = nn.ModuleList(SiluConv(box_channels, box_channels, 3) for _ in in_channels)

    def forward_towers(self, level_index: int, features: Tensor) -> tuple[Tensor, Tensor]:
        box_features = self.square[level_index](features)
        if self.slender:
            box_features = self.slender[level_index](features, box_features)
        return self.towers[level_index](features), self.refine[level_index](box_features)


class MaskHead(nn.Module):
    """A semantic segmentation head that runs at stride 8 and pixel-shuffles to `MASK_STRIDE`."""

    def __init__(self, p2_channels: int, p3_channels: int, class_count: int) -> None:
        super().__init__()
        self.detail = ConvBlock(p2_channels, p3_channels, 2, stride=2)
        self.predict = nn.Sequential(
            ConvBlock(p3_channels, p3_channels, 3),
            nn.Conv2d(p3_channels, class_count * _MASK_UPSCALE_FACTOR**2, 1),
            nn.PixelShuffle(_MASK_UPSCALE_FACTOR),
        )

    def suppress_classes(self, class_ids: Sequence[int]) -> None:
        """Set the logits of `class_ids` to a large negative constant.

        A class that no dataset labels keeps its random weights, and its predictions would
        overwrite those of the other classes in the decoded mask.
        """
        for name, value in (("weight", 0), ("bias", _SUPPRESSED_LOGIT)):
            parameter = self.predict[1].get_parameter(name).data
            parameter.unflatten(0, (-1, _MASK_UPSCALE_FACTOR**2))[list(class_ids)] = value

    def forward(self, p2: Tensor, p3: Tensor) -> Tensor:
        """Return logits (B, classes, H / 2, W / 2).

        `p2` is (B, p2_channels, H / 4, W / 4), and `p3` is (B, p3_channels, H / 8, W / 8).
        """
        return self.predict(p3 + self.detail(p2))
