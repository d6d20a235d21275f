"""The segmentation task: masks from an encoder's fused features."""

from typing import Any

from torch import Tensor

from roadscope.datasets.samples import Dataset
from roadscope.modeling.checkpoint import Checkpoint, get_encoder
from roadscope.modeling.deployable import to_network_input
from roadscope.training.data.collate import DenseBatch
from roadscope.training.freezing import unfreeze_last_layers
from roadscope.training.hardware import Hardware
from roadscope.training.losses.detection import mask_loss
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.dense_prediction import DensePredictionTask


class SegmentationTask(DensePredictionTask):
    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        unfreeze_last_layers(get_encoder(checkpoint), recipe.unfrozen_layers)

    def compute_losses(
        self, model: Any, batch: DenseBatch, hardware: Hardware
    ) -> dict[str, Tensor]:
        with hardware.autocast():
            logits = model(to_network_input(batch.pixels))
        weight = batch.labeled_mask_classes[..., None, None]
        return {"mask": mask_loss(logits[batch.mask_indices], batch.masks, weight)}
