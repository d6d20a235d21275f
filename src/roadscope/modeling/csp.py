"""The cross-stage partial (CSP) blocks of the YOLO family, under their published names."""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d

from roadscope.modeling.blocks import ConvBlock, Residual

SiluConv = partial(ConvBlock, activation=nn.SiLU)
LinearConv = partial(ConvBlock, activation=nn.Identity)
SPPF_POOLING = (5, 1, 2)  # kernel size, stride and padding
_CHANNELS_PER_HEAD = 64


def build_bottleneck(
    channels: int, shortcut: bool, first_kernel_size: int = 3, reduction: int = 1
) -> nn.Sequential:
    """Build two convolutions with `channels // reduction` channels between them."""
    hidden_channels = channels // reduction
    layers = (
        SiluConv(channels, hidden_channels, first_kernel_size),
        SiluConv(hidden_channels, channels, 3),
    )
    return Residual(*layers) if shortcut else nn.Sequential(*layers)


class C3(nn.Module):
    """A CSP block with a main branch (`through`), which runs `blocks`, and a bypass (`round`).

    Each branch has `out_channels // 2` channels.
    """

    def __init__(self, in_channels: int, out_channels: int, blocks: Iterable[nn.Module]) -> None:
        super().__init__()
        self.through = nn.Sequential(SiluConv(in_channels, out_channels // 2), *blocks)
        self.round = SiluConv(in_channels, out_channels // 2)
        self.merge = SiluConv(out_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, in_channels, H, W) to (B, out_channels, H, W)."""
        return self.merge(torch.cat([self.through(features), self.round(features)], 1))


class C2f(nn.Module):
    """A variant of C3 that concatenates the output of every block, not only of the last."""

    def __init__(
        self, in_channels: int, out_channels: int, hidden_channels: int, blocks: Iterable[nn.Module]
    ) -> None:
        super().__init__()
        # Two convolutions replace one with a split output: in NHWC layout, a split is a copy.
        self.round = SiluConv(in_channels, hidden_channels)
        self.through = SiluConv(in_channels, hidden_channels)
        self.blocks = nn.ModuleList(blocks)
        self.merge = SiluConv((2 + len(self.blocks)) * hidden_channels, out_channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, in_channels, H, W) to (B, out_channels, H, W)."""
        outputs = [self.round(features), self.through(features)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return self.merge(torch.cat(outputs, 1))


def build_c3(in_channels: int, out_channels: int, block_count: int, shortcut: bool) -> C3:
    """Build YOLOv5's block: a C3 of `block_count` bottlenecks."""
    blocks = (
        build_bottleneck(out_channels // 2, shortcut, first_kernel_size=1)
        for _ in range(block_count)
    )
    return C3(in_channels, out_channels, blocks)


def build_c2f(in_channels: int, out_channels: int, block_count: int, shortcut: bool) -> C2f:
    """Build YOLOv8's block: a C2f of `block_count` bottlenecks."""
    hidden_channels = out_channels // 2
    blocks = (build_bottleneck(hidden_channels, shortcut) for _ in range(block_count))
    return C2f(in_channels, out_channels, hidden_channels, blocks)


def build_c3k2(
    in_channels: int, out_channels: int, hidden_channels: int, block_count: int, use_c3: bool
) -> C2f:
    """Build YOLO11's block: a C2f of half-width bottlenecks or, with `use_c3`, of small C3s."""

    def build_block() -> nn.Module:
        if use_c3:
            bottlenecks = (build_bottleneck(hidden_channels // 2, shortcut=True) for _ in range(2))
            return C3(hidden_channels, hidden_channels, bottlenecks)
        return build_bottleneck(hidden_channels, shortcut=True, reduction=2)

    blocks = (build_block() for _ in range(block_count))
    return C2f(in_channels, out_channels, hidden_channels, blocks)


class SPPF(nn.Module):
    """Fast spatial pyramid pooling: three 5×5 max poolings in series span 5, 9 and 13 cells."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = SiluConv(channels, channels // 2)
        self.merge = SiluConv(2 * channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        outputs = [self.reduce(features)]
        for _ in range(3):
            outputs.append(max_pool2d(outputs[-1], *SPPF_POOLING))
        return self.merge(torch.cat(outputs, 1))


class _SpatialSelfAttention(nn.Module):
    """Multi-head self-attention over a feature map. Keys have half as many channels as values."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.head_count = max(1, channels // _CHANNELS_PER_HEAD)
        self.query, self.key = (LinearConv(channels, channels // 2) for _ in range(2))
        self.value = LinearConv(channels, channels)
        self.position = LinearConv(channels, channels, 3, groups=channels)
        self.project = LinearConv(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        value_map = self.value(features)
        query, key, value = (  # each (B, heads, channels per head, H·W)
            projection.flatten(2).unflatten(1, (self.head_count, -1))
            for projection in (self.query(features), self.key(features), value_map)
        )
        attention = (key.mT @ query * key.shape[2] ** -0.5).softmax(2)
        return self.project((value @ attention).reshape(value_map.shape) + self.position(value_map))


def build_c2psa(channels: int, block_count: int) -> C3:
    """Build YOLO11's attention block: a C3 of `block_count` attention and feed-forward pairs."""
    hidden_channels = channels // 2
    blocks = (
        nn.Sequential(
            Residual(_SpatialSelfAttention(hidden_channels)),
            Residual(SiluConv(hidden_channels, channels), LinearConv(channels, hidden_channels)),
        )
        for _ in range(block_count)
    )
    return C3(channels, channels, blocks)
