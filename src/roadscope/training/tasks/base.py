"""The interface between the training loop and a task."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor, nn

from roadscope.datasets.samples import Dataset, Sample, select_evenly_spaced
from roadscope.evaluation.metrics import compute_validation_metrics
from roadscope.evaluation.predictions import predict_samples
from roadscope.inference.model import Model
from roadscope.modeling.checkpoint import Checkpoint, save_checkpoint
from roadscope.modeling.deployable import TorchEngine
from roadscope.training.hardware import Hardware
from roadscope.training.recipe import Recipe

PREVIEW_IMAGE_COUNT = 16


class Task:
    """The base class of tasks. `model` holds every trainable parameter, in its training mode."""

    result_file = "best.safetensors"
    images_per_epoch: int

    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        self.model = checkpoint.model.train()
        self.architecture, self.info = checkpoint.architecture, checkpoint.info
        self.datasets, self.recipe = datasets, recipe

    def build_batch(self, step: int, progress: float) -> Any:
        """Return a named tuple of tensors that depends only on the arguments and the seed.

        `progress` is the fraction of the budget that is spent.
        """
        raise NotImplementedError

    def preload_images(self) -> None:
        """Fill the cache that `build_batch` reads, so that forked workers share it."""
        raise NotImplementedError

    def compute_losses(self, model: Any, batch: Any, hardware: Hardware) -> dict[str, Tensor]:
        """Run the forward pass, and return the weighted losses by name."""
        raise NotImplementedError

    def validate_model(self, model: nn.Module) -> dict[str, float]:
        """Return validation metrics by name.

        The run's result is the model with the highest `score`, or the last model if the task
        returns no `score`. Here it is the mean of each dataset's first metric.
        """
        predictor = Model(TorchEngine(model, self.info))
        metrics: dict[str, float] = {}
        scores = []
        for dataset in self.datasets:
            if samples := dataset.get_split("val"):
                values = compute_validation_metrics(predict_samples(predictor, dataset, samples))
                metrics |= {f"{dataset.name} {name}": value for name, value in values.items()}
                scores += list(values.values())[:1]
        return {"score": fmean(scores or [0])} | metrics

    def save_result(self, model: nn.Module, path: Path) -> None:
        save_checkpoint(path, model, self.architecture, self.info, half=True)

    def visualize_batch(self) -> np.ndarray:
        """Return an RGB image grid of the first augmented batch, with its labels."""
        raise NotImplementedError

    def visualize_predictions(self, model: nn.Module) -> np.ndarray | None:
        """Return an RGB image grid of the predictions of `model`, or None if there are none."""
        return None

    def _select_preview_samples(self) -> list[Sample]:
        val_splits = [dataset.get_split("val") for dataset in self.datasets]
        return select_evenly_spaced(val_splits, PREVIEW_IMAGE_COUNT)
