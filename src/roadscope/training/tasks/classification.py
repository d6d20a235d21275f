"""The classification task: one class for each image."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from roadscope.boxes import Detection
from roadscope.datasets.samples import Dataset
from roadscope.inference.model import Model
from roadscope.media.drawing import draw_detections, make_image_grid
from roadscope.modeling.checkpoint import Checkpoint, get_encoder
from roadscope.modeling.deployable import TorchEngine, to_network_input
from roadscope.training.data.sampler import (
    SampleRequest,
    WeightedMixtureSampler,
    oversample_rare_classes,
)
from roadscope.training.data.transforms.cache import ImageCache
from roadscope.training.data.transforms.crops import apply_random_resized_crop
from roadscope.training.data.transforms.photometric import apply_photometric_augmentation
from roadscope.training.distributed import batch_mean
from roadscope.training.freezing import unfreeze_last_layers
from roadscope.training.hardware import Hardware
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.base import PREVIEW_IMAGE_COUNT, Task

_MIN_CROP_AREA_FRACTION = 0.7
_PREVIEW_SIZE = (288, 288)


class ClassificationBatch(NamedTuple):
    pixels: Tensor  # (B, S, S, 3) uint8
    class_ids: Tensor  # (B,)


class ClassificationTask(Task):
    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        unfreeze_last_layers(get_encoder(checkpoint), recipe.unfrozen_layers)
        samples = [sample for dataset in datasets for sample in dataset.get_split("train")]
        self._samples = oversample_rare_classes(samples) if recipe.balance_classes else samples
        self.images_per_epoch = len(self._samples)
        self._cache = ImageCache(self.info)
        self._sampler = WeightedMixtureSampler(
            [len(self._samples)], [1], recipe.batch_size, recipe.seed
        )

    def preload_images(self) -> None:
        self._cache.preload_samples(self._samples)

    def build_batch(self, step: int, progress: float) -> ClassificationBatch:
        settings, size = self.recipe.augmentation, self.info.input_size

        def load_sample(request: SampleRequest) -> tuple[np.ndarray, int]:
            sample, rng = self._samples[request.sample_index], request.rng
            image = self._cache[sample]
            crop = apply_random_resized_crop(
                image, size, _MIN_CROP_AREA_FRACTION, settings.flip, rng
            )
            pixels = apply_photometric_augmentation(crop.pixels, settings, rng)
            return pixels, self.info.classes.index(sample.category)

        pixels, class_ids = zip(*self._sampler.map_batch(step, load_sample), strict=True)
        return ClassificationBatch(torch.from_numpy(np.stack(pixels)), torch.tensor(class_ids))

    def compute_losses(
        self, model: Any, batch: ClassificationBatch, hardware: Hardware
    ) -> dict[str, Tensor]:
        with hardware.autocast():
            logits = model(to_network_input(batch.pixels))
        return {"class": batch_mean(cross_entropy(logits, batch.class_ids, reduction="none"))}

    def visualize_batch(self) -> np.ndarray:
        batch = self.build_batch(0, 0)
        pixels, class_ids = (tensor[:PREVIEW_IMAGE_COUNT].numpy() for tensor in batch)
        names = [self.info.classes[class_id] for class_id in class_ids]
        return make_image_grid(list(map(_draw_caption, pixels, names, strict=True)))

    def visualize_predictions(self, model: nn.Module) -> np.ndarray:
        predictor, images = Model(TorchEngine(model, self.info)), []
        for sample in self._select_preview_samples():
            image = predictor.open_image(sample.path)
            caption = next(iter(predictor.predict(image).categories))
            if caption != sample.category:
                caption += f", not {sample.category}"
            images.append(_draw_caption(image.read_pixels(_PREVIEW_SIZE), caption))
        return make_image_grid(images)


def _draw_caption(pixels: np.ndarray, text: str) -> np.ndarray:
    return draw_detections(pixels, [Detection(text, 1, (0, 0, 0, 0))], show_scores=False)
