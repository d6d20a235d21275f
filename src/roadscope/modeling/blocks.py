"""Convolution blocks. The default activation is ReLU, which is fast and accurate in INT8."""

from collections.abc import Callable

from torch import Tensor, nn

ActivationFactory = Callable[..., nn.Module]
_STRIP_KERNEL_LENGTH = 7


class ConvBlock(nn.Sequential):
    """A convolution, a batch norm and an activation.

    It maps (B, in_channels, H, W) to (B, out_channels, H / stride, W / stride). With a `stride` of
    1, `kernel_size` must be odd.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 1,
        stride: int = 1,
        groups: int = 1,
        activation: ActivationFactory = nn.ReLU,
    ) -> None:
        height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
        padding = ((height - 1) // 2, (width - 1) // 2)
        super().__init__(
            nn.Conv2d(
                in_channels, out_channels, kernel_size, stride, padding, groups=groups, bias=False
            ),
            nn.BatchNorm2d(out_channels),
            # Only ReLU saves memory in place: the others copy their input for the backward pass.
            activation(inplace=activation is nn.ReLU),
        )


class Residual(nn.Sequential):
    """A sequence of modules with an identity shortcut. They must preserve the input's shape."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class StripContext(nn.Module):
    """A residual block of 1×7 and 7×1 convolutions, which give elongated cracks more context."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        length, padding = _STRIP_KERNEL_LENGTH, _STRIP_KERNEL_LENGTH // 2
        self.strips = nn.Sequential(
            nn.Conv2d(channels, channels, (1, length), padding=(0, padding), bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, (length, 1), padding=(padding, 0), bias=False),
            nn.BatchNorm2d(channels),
            nn.ReLU(inplace=True),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        return features + self.strips(features)
