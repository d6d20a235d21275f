"""Self-supervised pretraining of an encoder by masked reconstruction and contrastive learning."""

from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from roadscope.datasets.samples import Dataset
from roadscope.media.drawing import make_image_grid
from roadscope.modeling.builder import TRAINING_ONLY_MODULE
from roadscope.modeling.checkpoint import Checkpoint, get_encoder
from roadscope.modeling.deployable import to_network_input
from roadscope.modeling.vit.encoder import Encoder, pool_tokens
from roadscope.modeling.vit.pretext_heads import Decoder, build_projector, patchify, unpatchify
from roadscope.modeling.vit.saliency import (
    PATCH_SIZE,
    compute_ridge_saliency,
    compute_texture_saliency,
)
from roadscope.training.data.sampler import SampleRequest, WeightedMixtureSampler
from roadscope.training.data.transforms.cache import ImageCache
from roadscope.training.data.transforms.crops import apply_random_resized_crop
from roadscope.training.data.transforms.photometric import apply_photometric_augmentation
from roadscope.training.distributed import all_gather_rows, batch_mean
from roadscope.training.hardware import Hardware
from roadscope.training.losses import self_supervised as ssl
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.base import Task

SALIENCY_FUNCTIONS = {"texture": compute_texture_saliency, "ridges": compute_ridge_saliency}
MIN_ROAD_FRACTION = 0.9  # of a patch, for it to count as road
_PAPER_DECODER = (8, 512)  # (depth, width)
_PAPER_ENCODER_WIDTH = 768
_MIN_CROP_AREA_FRACTIONS = (0.5, 0.3, 0.3)  # of the masked crop and the two contrastive views
_PREVIEW_SAMPLE_COUNT = 8  # each fills several tiles of a preview grid
_HEATMAP_OPACITY = 0.6
_HEATMAP_COLOR = (255, 40, 0)


class PretextBatch(NamedTuple):
    pixels: Tensor  # (B, S, S, 3) uint8, to be masked
    views: Tensor  # (B, 2, S, S, 3) uint8, for the contrastive loss
    road_fractions: Tensor  # (B, patches); 1 for an image without a road mask
    noise: Tensor  # (B, patches), uniform in [0, 1)
    progress: Tensor  # (): the fraction of the budget that is spent


class PretrainingTask(Task):
    result_file = "encoder.safetensors"

    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        self.settings, self._grid_size = recipe.pretraining, self.info.input_size // PATCH_SIZE
        width = get_encoder(checkpoint).width
        default_decoder = _PAPER_DECODER if width >= _PAPER_ENCODER_WIDTH else (2, width // 2)
        decoder = Decoder(width, *(self.settings.decoder or default_decoder), self._grid_size)
        heads = nn.ModuleDict({"decoder": decoder})
        if self.settings.contrastive:
            heads["projector"] = build_projector(width)
        self.model.add_module(TRAINING_ONLY_MODULE, heads)
        lengths = [len(dataset.samples) for dataset in datasets]
        weights = [
            source.share or length for source, length in zip(recipe.data, lengths, strict=True)
        ]
        self._sampler = WeightedMixtureSampler(lengths, weights, recipe.batch_size, recipe.seed)
        self.images_per_epoch = sum(lengths)
        # Crops are upscaled, so the cached images are larger than the network's input.
        changes = {"input_size": self.info.input_size * 3 // 2, "mask_classes": ("road",)}
        self._cache = ImageCache(self.info.model_copy(update=changes))

    def preload_images(self) -> None:
        self._cache.preload_samples(
            sample for dataset in self.datasets for sample in dataset.samples
        )

    def build_batch(self, step: int, progress: float) -> PretextBatch:
        columns = zip(*self._sampler.map_batch(step, self._load_sample), strict=True)
        pixels, views, road_fractions, noise = (
            torch.from_numpy(np.stack(column)) for column in columns
        )
        return PretextBatch(pixels, views, road_fractions, noise, torch.tensor(progress))

    def _load_sample(self, request: SampleRequest) -> tuple[np.ndarray, ...]:
        """Return one image's `pixels`, `views`, `road_fractions` and `noise`."""
        settings, rng, grid_shape = self.recipe.augmentation, request.rng, (self._grid_size,) * 2
        image = self._cache[self.datasets[request.stream_index].samples[request.sample_index]]
        crop, *view_crops = (
            apply_random_resized_crop(
                image, self.info.input_size, min_area_fraction, settings.flip, rng
            )
            for min_area_fraction in _MIN_CROP_AREA_FRACTIONS
        )
        road_fractions = np.ones(grid_shape, np.float32)
        if crop.masks is not None:
            road_mask = cv2.resize(crop.get_road_mask(), grid_shape, interpolation=cv2.INTER_AREA)
            road_fractions = road_mask * road_fractions / 255
        views = np.stack(
            [apply_photometric_augmentation(view.pixels, settings, rng) for view in view_crops]
        )
        noise = rng.random(road_fractions.size, np.float32)
        return crop.pixels, views, road_fractions.ravel(), noise

    def compute_losses(
        self, model: Any, batch: PretextBatch, hardware: Hardware
    ) -> dict[str, Tensor]:
        encoder: Encoder = model.encoder
        heads = getattr(model, TRAINING_ONLY_MODULE)
        images = to_network_input(batch.pixels)
        weight = ssl.compute_reconstruction_weight(float(batch.progress))
        visible_indices, masked_indices = self._split_patches(batch)
        patches = patchify((images - encoder.mean) / encoder.std)
        targets = patches.take_along_dim(masked_indices[..., None], 1)
        with hardware.autocast():
            scales = encoder.forward_scales(images, visible_indices)
            predictions = heads.decoder(scales[-1], visible_indices, masked_indices)
        losses = {"reconstruction": weight * batch_mean((predictions.float() - targets).square())}
        if not self.settings.contrastive:
            return losses
        with hardware.autocast():
            scales = _compute_projected_scales(encoder, batch.views.flatten(0, 1))
            features = pool_tokens(encoder.fusion(scales) if encoder.fusion else scales[-1]).float()
        embeddings = heads.projector(all_gather_rows(features))
        losses["contrastive"] = ssl.contrastive_loss(embeddings[0::2], embeddings[1::2])
        if encoder.fusion:
            consistency = ssl.consistency_loss([pool_tokens(tokens).float() for tokens in scales])
            losses["consistency"] = ssl.CONSISTENCY_WEIGHT * consistency
        return losses

    def _compute_saliency(self, batch: PretextBatch) -> Tensor:
        """Return the saliency (B, patches), which is 0 for patches outside the road."""
        compute_saliency = SALIENCY_FUNCTIONS.get(self.settings.masking, compute_texture_saliency)
        is_road = batch.road_fractions > MIN_ROAD_FRACTION
        return compute_saliency(to_network_input(batch.pixels)).flatten(1) * is_road

    def _split_patches(self, batch: PretextBatch) -> tuple[Tensor, Tensor]:
        """Return the indices of the visible patches and of the masked patches."""
        salient_fraction = self.settings.salient_share
        salient_rate, other_rate = rates = ssl.compute_masking_rates(float(batch.progress))
        if self.settings.masking == "random":  # Mask as many patches as saliency masking would.
            mean_rate = salient_fraction * salient_rate + (1 - salient_fraction) * other_rate
            return ssl.split_patches(batch.noise, batch.noise, 0, (0, mean_rate))
        saliency = self._compute_saliency(batch)
        return ssl.split_patches(saliency, batch.noise, salient_fraction, rates)

    @torch.no_grad()
    def validate_model(self, model: Any) -> dict[str, float]:
        """Return each scale's feature spread, which reveals a collapse. There is no `score`."""
        pixels = self.build_batch(0, 1).pixels.to(model.encoder.mean.device)
        return {
            f"spread {index}": ssl.compute_feature_spread(pool_tokens(tokens))
            for index, tokens in enumerate(_compute_projected_scales(model.encoder, pixels), 1)
        }

    def visualize_batch(self) -> np.ndarray:
        views = self.build_batch(0, 0).views[:_PREVIEW_SAMPLE_COUNT]
        return make_image_grid(list(views.flatten(0, 1).numpy()))

    @torch.no_grad()
    def visualize_predictions(self, model: Any) -> np.ndarray:
        """Return a grid of each image, its saliency, its visible patches and its reconstruction."""
        batch, encoder, grid_size = self.build_batch(0, 1), model.encoder, self._grid_size
        images = to_network_input(batch.pixels)
        visible_indices, masked_indices = self._split_patches(batch)
        tokens = encoder.forward_scales(images, visible_indices)[-1]
        decoder = getattr(model, TRAINING_ONLY_MODULE).decoder
        predictions = decoder(tokens, visible_indices, masked_indices).unflatten(2, (-1, 3))
        predictions = (predictions * encoder.std.flatten() + encoder.mean.flatten()).flatten(2)
        indices, patches = masked_indices[..., None].expand_as(predictions), patchify(images)
        ranks = self._compute_saliency(batch).argsort(1).argsort(1).unflatten(1, (1, grid_size, -1))
        heatmap = interpolate((ranks / ranks.max()) ** 3, scale_factor=PATCH_SIZE)
        alpha = _HEATMAP_OPACITY * heatmap.permute(0, 2, 3, 1)
        panels = [
            batch.pixels.float(),
            batch.pixels * (1 - alpha) + alpha * torch.tensor(_HEATMAP_COLOR),
            unpatchify(patches.scatter(1, indices, 0), grid_size),
            unpatchify(patches.scatter(1, indices, predictions), grid_size),
        ]
        tiles = torch.stack(panels, 1)[:_PREVIEW_SAMPLE_COUNT].flatten(0, 1).clamp(0, 255).byte()
        return make_image_grid(list(tiles.numpy()), column_count=2 * len(panels))


def _compute_projected_scales(encoder: Encoder, pixels: Tensor) -> list[Tensor]:
    """Return the tokens of each scale of `pixels`, after the fusion's projections if it has any."""
    scales = encoder.forward_scales(to_network_input(pixels))
    return encoder.fusion.project_scales(scales) if encoder.fusion else scales
