"""Prompt adaptation: aligning a frozen encoder's features of a target domain with a source's."""

from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.func import functional_call

from roadscope.datasets.samples import Dataset, select_evenly_spaced
from roadscope.media.drawing import make_image_grid
from roadscope.modeling.checkpoint import Checkpoint, get_encoder
from roadscope.modeling.deployable import to_network_input
from roadscope.modeling.prompt_checkpoint import save_prompts
from roadscope.modeling.vit.encoder import pool_tokens
from roadscope.training.data.sampler import WeightedMixtureSampler
from roadscope.training.data.transforms.cache import ImageCache
from roadscope.training.distributed import all_gather_rows
from roadscope.training.hardware import Hardware
from roadscope.training.losses.self_supervised import mmd_loss
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.base import PREVIEW_IMAGE_COUNT, Task

_VALIDATION_IMAGE_COUNT = 128


class DomainBatch(NamedTuple):
    source: Tensor  # (B, S, S, 3) uint8
    target: Tensor  # (B, S, S, 3) uint8


class AdaptationTask(Task):
    """Trains only the prompts. The first dataset is the source, and the second is the target."""

    result_file = "prompts.safetensors"

    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        prompts = get_encoder(checkpoint).prompts
        assert prompts
        # A head that was trained with prompts expects the source features that they produce.
        is_trained = prompts.offset[-1].get_parameter("weight").any()
        self._initial_prompts = (
            deepcopy(prompts.state_dict(prefix="prompts.")) if is_trained else {}
        )
        self.model.requires_grad_(False)
        prompts.requires_grad_(True)
        self._cache = ImageCache(
            self.info.model_copy(update={"task": "encode", "mask_classes": ()})
        )
        self._samplers = [
            WeightedMixtureSampler(
                [len(dataset.samples)], [1], recipe.batch_size, recipe.seed + index
            )
            for index, dataset in enumerate(datasets)
        ]
        self.images_per_epoch = len(datasets[1].samples)

    def preload_images(self) -> None:
        self._cache.preload_samples(
            sample for dataset in self.datasets for sample in dataset.samples
        )

    def build_batch(self, step: int, progress: float) -> DomainBatch:
        def load_images(dataset_index: int) -> Tensor:
            samples = self.datasets[dataset_index].samples
            images = self._samplers[dataset_index].map_batch(
                step, lambda request: self._cache[samples[request.sample_index]].pixels
            )
            return torch.from_numpy(np.stack(images))

        return DomainBatch(load_images(0), load_images(1))

    def compute_losses(
        self, model: Any, batch: DomainBatch, hardware: Hardware
    ) -> dict[str, Tensor]:
        with hardware.autocast():
            source = self._extract_initial_features(model, batch.source)
            target = _extract_features(model, batch.target)
        return {"discrepancy": mmd_loss(all_gather_rows(source), all_gather_rows(target))}

    @torch.no_grad()
    def validate_model(self, model: Any) -> dict[str, float]:
        source, target = (
            self._load_validation_images(dataset).to(model.encoder.mean.device)
            for dataset in self.datasets
        )
        source_features = self._extract_initial_features(model, source)
        target_features = {
            "without": self._extract_initial_features(model, target),
            "with": _extract_features(model, target),
        }
        return {
            f"discrepancy {name} prompts": float(mmd_loss(source_features, features))
            for name, features in target_features.items()
        }

    def save_result(self, model: Any, path: Path) -> None:
        save_prompts(path, model.encoder)

    def visualize_batch(self) -> np.ndarray:
        """Return a grid with source images in its top half and target images in its bottom half."""
        halves = [pixels[: PREVIEW_IMAGE_COUNT // 2] for pixels in self.build_batch(0, 0)]
        return make_image_grid(list(torch.cat(halves).numpy()))

    def _load_validation_images(self, dataset: Dataset) -> Tensor:
        samples = select_evenly_spaced([dataset.samples], _VALIDATION_IMAGE_COUNT)
        return torch.from_numpy(np.stack([self._cache[sample].pixels for sample in samples]))

    def _extract_initial_features(self, model: Any, pixels: Tensor) -> Tensor:
        """Return the features (B, C) of `pixels` under the initial checkpoint's prompts, if any."""
        prompts = {name: value.to(pixels.device) for name, value in self._initial_prompts.items()}
        tokens = functional_call(model.encoder, prompts, (to_network_input(pixels), bool(prompts)))
        return pool_tokens(tokens).float()


def _extract_features(model: Any, pixels: Tensor) -> Tensor:
    return pool_tokens(model.encoder(to_network_input(pixels))).float()
