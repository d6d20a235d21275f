"""The interface of an inference engine, and the names of a network's input and outputs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from roadscope.inference.metadata import ModelInfo

INPUT_NAME = "pixels"
BOX_OUTPUTS = ("boxes", "scores")  # (N, 4) in input pixels, and (N, classes)
MASK_OUTPUT = "masks"  # (mask classes, h, w) probabilities
CATEGORY_OUTPUT = "categories"  # (classes,) probabilities


def get_output_names(info: ModelInfo, masks: bool = True) -> tuple[str, ...]:
    """Return the outputs of the model `info`. A detector's mask output is included if `masks`."""
    if info.task != "detect":
        return (CATEGORY_OUTPUT if info.task == "classify" else MASK_OUTPUT,)
    return (*BOX_OUTPUTS, MASK_OUTPUT) if masks and info.mask_classes else BOX_OUTPUTS


class Engine(Protocol):
    name: str
    info: ModelInfo
    workers: int  # number of threads that should call `run` concurrently

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        """Return the arrays named by `outputs`, without a batch dimension, for one image.

        `pixels` is uint8 RGB, of shape (H, W, 3). This method is thread-safe.
        """
        ...
