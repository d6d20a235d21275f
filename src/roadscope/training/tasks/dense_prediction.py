"""The batches and previews that detection and segmentation share."""

import numpy as np
from torch import nn

from roadscope.boxes import Detection
from roadscope.datasets.samples import Dataset
from roadscope.inference.model import Model
from roadscope.inference.postprocess import decode_mask
from roadscope.inference.preprocess import compute_resized_size
from roadscope.media.drawing import draw_detections, make_image_grid
from roadscope.media.image_source import ArrayImage
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.deployable import TorchEngine
from roadscope.training.data.collate import DenseBatch, DenseBatchBuilder
from roadscope.training.recipe import Recipe
from roadscope.training.tasks.base import PREVIEW_IMAGE_COUNT, Task


class DensePredictionTask(Task):
    def __init__(self, checkpoint: Checkpoint, datasets: list[Dataset], recipe: Recipe) -> None:
        super().__init__(checkpoint, datasets, recipe)
        self._batch_builder = DenseBatchBuilder(datasets, recipe, self.info)
        self.images_per_epoch = self._batch_builder.images_per_epoch

    def build_batch(self, step: int, progress: float) -> DenseBatch:
        return self._batch_builder.build_batch(step, progress)

    def preload_images(self) -> None:
        self._batch_builder.preload_images()

    def visualize_batch(self) -> np.ndarray:
        batch, info, images = self.build_batch(0, 0), self.info, []
        masks = dict(zip(batch.mask_indices.tolist(), batch.masks.numpy(), strict=True))
        for index, pixels in enumerate(batch.pixels.numpy()[:PREVIEW_IMAGE_COUNT]):
            targets = zip(batch.class_ids[index].tolist(), batch.boxes[index].tolist(), strict=True)
            labels = [
                Detection(info.classes[class_id], 1, tuple(box))
                for class_id, box in targets
                if class_id >= 0
            ]
            size = pixels.shape[:2]
            mask = decode_mask(masks[index], info.mask_classes, size) if index in masks else None
            images.append(draw_detections(pixels, labels, mask, show_scores=False))
        return make_image_grid(images)

    def visualize_predictions(self, model: nn.Module) -> np.ndarray:
        predictor, images = Model(TorchEngine(model, self.info)), []
        for sample in self._select_preview_samples():
            resized_size = compute_resized_size(sample.size, self.info)
            pixels = predictor.open_image(sample.path).read_pixels(resized_size)
            prediction = predictor.predict(ArrayImage(pixels), masks=bool(sample.masks))
            images.append(draw_detections(pixels, prediction.detections, prediction.mask))
        return make_image_grid(images)
