"""Active-vision-driven multi-scale features (the AVD-YOLO paper, section 3.3)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, max_pool2d

from roadscope.modeling.csp import SPPF_POOLING, SiluConv


class ActiveVision(nn.Module):
    """A replacement for SPPF with three branches, whose outputs a 1×1 convolution merges.

    `near` is a 1×1 convolution. `middle` is a 3×3 convolution with parallel max and average
    pooling. `far` is a 5×5 convolution with three average poolings in series.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 4
        self.near, self.middle, self.far = (
            SiluConv(channels, hidden_channels, kernel_size) for kernel_size in (1, 3, 5)
        )
        self.merge = SiluConv(6 * hidden_channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        """Map `features` (B, C, H, W) to the same shape."""
        middle, far = self.middle(features), self.far(features)
        branch_outputs = [
            self.near(features),
            max_pool2d(middle, *SPPF_POOLING),
            avg_pool2d(middle, *SPPF_POOLING),
        ]
        for _ in range(3):
            far = avg_pool2d(far, *SPPF_POOLING)
            branch_outputs.append(far)
        return self.merge(torch.cat(branch_outputs, 1))
