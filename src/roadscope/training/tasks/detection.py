"""The detection task: boxes, masks where a dataset has them, and optional distillation."""

from typing import Any

from torch import Tensor

from roadscope.datasets.samples import Dataset
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.modeling.builder import TRAINING_ONLY_MODULE
from roadscope.modeling.checkpoint import Checkpoint, load_checkpoint
from roadscope.modeling.deployable import to_network_input
from roadscope.training.data.collate import DenseBatch
from roadscope.training.freezing import freeze_batch_norms, freeze_layers
from roadscope.training.hardware import Hardware
from roadscope.training.losses.assigner import assign_targets
from roadscope.training.losses.detection import compute_mask_weights, detection_losses, mask_loss
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.dense_prediction import DensePredictionTask
from roadscope.training.teacher import Teacher


class DetectionTask(DensePredictionTask):
    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        self._has_masks = any(dataset.mask_classes for dataset in datasets)
        self._teacher = None
        if recipe.teacher:
            teacher = load_checkpoint(resolve_checkpoint_path(recipe.teacher))
            self._teacher = Teacher(teacher, checkpoint, recipe.distillation)
            self.model.add_module(TRAINING_ONLY_MODULE, self._teacher.adapters)
        freeze_layers(self.model, recipe.frozen_layers)
        if recipe.frozen_norms:
            freeze_batch_norms(self.model)

    def compute_losses(
        self, model: Any, batch: DenseBatch, hardware: Hardware
    ) -> dict[str, Tensor]:
        images = to_network_input(batch.pixels)
        with hardware.autocast():
            output = model(images)
        assignment = assign_targets(output.cells, batch.boxes, batch.class_ids)
        losses = detection_losses(output.cells, assignment, batch.labeled_classes)
        if self._has_masks:
            logits = output.mask_logits[batch.mask_indices].float()
            weights = compute_mask_weights(batch.masks, batch.labeled_mask_classes)
            losses["mask"] = mask_loss(logits, batch.masks, weights)
        if self._teacher:
            losses |= self._teacher.compute_losses(images, output, assignment, batch, hardware)
        return losses
