"""Wrappers that give a network the inputs and outputs of an exported model.

Export and evaluation both use them, so the network that is scored is the one that is deployed.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from roadscope.errors import RoadscopeError
from roadscope.inference.engines.base import get_output_names
from roadscope.inference.metadata import ModelInfo


def to_network_input(pixels: Tensor) -> Tensor:
    """Convert uint8 `pixels` (B, H, W, 3) to float32 (B, 3, H, W), channels-last in memory."""
    return pixels.float().permute(0, 3, 1, 2)


class DeployableNetwork(nn.Module):
    """A network that takes uint8 pixels and returns decoded boxes and probabilities."""

    def __init__(self, network: nn.Module, info: ModelInfo) -> None:
        super().__init__()
        if info.task == "encode":
            raise RoadscopeError(
                "The checkpoint holds an encoder without a head, which cannot make predictions. "
                "Train a head with start_from (roadscope train --start-from)."
            )
        self.network, self.task = network, info.task

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Return the outputs for uint8 RGB `pixels` (B, H, W, 3), ordered as `get_output_names`.

        A classifier returns probabilities (B, classes), and a segmenter (B, mask classes, H, W).
        A detector returns xyxy boxes (B, N, 4) in pixels, scores (B, N, classes) and, if it has a
        mask head, probabilities (B, mask classes, H / 2, W / 2).
        """
        output = self.network(to_network_input(pixels))
        if self.task != "detect":
            return (output.softmax(-1) if self.task == "classify" else output.sigmoid(),)
        box_outputs = (output.cells.decode_boxes(), output.cells.class_logits.sigmoid())
        if output.mask_logits is None:
            return box_outputs
        return (*box_outputs, output.mask_logits.sigmoid())


class TorchEngine:
    """An `Engine` that runs `network` in PyTorch, on the device that holds its weights."""

    name = "PyTorch"
    workers = 1

    def __init__(self, network: nn.Module, info: ModelInfo) -> None:
        self.info = info
        self._network = DeployableNetwork(network, info).eval()
        self._device = next(network.parameters()).device

    @torch.inference_mode()
    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        """Return the named `outputs`, without a batch axis, for uint8 RGB `pixels` (H, W, 3)."""
        results = self._network(torch.tensor(pixels, device=self._device)[None])
        results_by_name = dict(zip(get_output_names(self.info), results, strict=True))
        return [results_by_name[name][0].cpu().numpy() for name in outputs]
