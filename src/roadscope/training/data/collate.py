"""Collation of augmented images, boxes and masks into batches for detection and segmentation."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from roadscope.datasets.samples import Dataset, Sample
from roadscope.inference.metadata import ModelInfo
from roadscope.modeling.heads import MASK_STRIDE
from roadscope.training.data.sampler import SampleRequest, WeightedMixtureSampler
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.compose import AugmentationPipeline, SampleStream
from roadscope.training.recipe import Recipe


class DenseBatch(NamedTuple):
    """B square images of S pixels, with at most M boxes each. K of the images have masks."""

    pixels: Tensor  # (B, S, S, 3) uint8
    boxes: Tensor  # (B, M, 4): xyxy in pixels, padded with zeros
    class_ids: Tensor  # (B, M), padded with -1
    labeled_classes: Tensor  # (B, classes): 1 where the image's dataset labels the class, else 0
    is_replay: Tensor  # (B,): 1 where the image is from a replay dataset, else 0
    mask_indices: Tensor  # (K,): the batch indices of the images that have masks
    masks: Tensor  # (K, mask classes, S / stride, S / stride) in [0, 1]; stride 1 in segmentation
    labeled_mask_classes: Tensor  # (K, mask classes): 1 where the image has that mask, else 0


class DenseBatchBuilder:
    """Samples, augments and collates the train splits of `datasets`, one for each `recipe.data`."""

    def __init__(self, datasets: list[Dataset], recipe: Recipe, info: ModelInfo) -> None:
        self._info, self._image_size = info, recipe.crop_size or info.input_size
        self._pipeline = AugmentationPipeline(datasets, recipe, info)
        streams = self._pipeline.streams
        lengths = [len(stream.samples) for stream in streams]
        weights = [stream.source.share or len(stream.samples) for stream in streams]
        self._sampler = WeightedMixtureSampler(lengths, weights, recipe.batch_size, recipe.seed)
        # Replay lengthens an epoch, so that it has as many new images as it would without replay.
        new_indices = [index for index, stream in enumerate(streams) if not stream.source.replay]
        new_image_count = sum(lengths[index] for index in new_indices)
        new_weight = sum(weights[index] for index in new_indices)
        self.images_per_epoch = round(new_image_count * sum(weights) / new_weight)

    def preload_images(self) -> None:
        """Decode the train images into the cache, until it is full."""
        self._pipeline.preload_images()

    def build_batch(self, step: int, progress: float) -> DenseBatch:
        """Return this rank's part of the batch for `step`. `progress` is the run's, in [0, 1]."""

        def load_sample(request: SampleRequest) -> tuple[SampleStream, Sample, AnnotatedImage]:
            stream = self._pipeline.streams[request.stream_index]
            image = self._pipeline.augment_sample(
                stream, request.sample_index, self._image_size, progress, request.rng
            )
            return stream, stream.samples[request.sample_index], image

        streams, samples, images = zip(*self._sampler.map_batch(step, load_sample), strict=True)
        boxes, class_ids = _pad_boxes(images)
        mask_indices, masks, labeled_mask_classes = self._collate_masks(samples, images)
        labeled_classes = [
            [name in stream.dataset.classes for name in self._info.classes] for stream in streams
        ]
        return DenseBatch(
            pixels=torch.from_numpy(np.stack([image.pixels for image in images])),
            boxes=boxes,
            class_ids=class_ids,
            labeled_classes=Tensor(labeled_classes),
            is_replay=Tensor([stream.source.replay for stream in streams]),
            mask_indices=mask_indices,
            masks=masks,
            labeled_mask_classes=labeled_mask_classes,
        )

    def _collate_masks(
        self, samples: tuple[Sample, ...], images: tuple[AnnotatedImage, ...]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the fields `mask_indices`, `masks` and `labeled_mask_classes` of a DenseBatch."""
        size = self._image_size // (MASK_STRIDE if self._info.task == "detect" else 1)
        masks = {
            index: np.atleast_3d(cv2.resize(image.masks, (size, size)))
            for index, image in enumerate(images)
            if image.masks is not None
        }
        class_names = self._info.mask_classes
        stacked = np.array([*masks.values()]).reshape(len(masks), size, size, len(class_names))
        is_labeled = [[name in samples[index].masks for name in class_names] for index in masks]
        return (
            torch.tensor(list(masks), dtype=torch.int64),
            torch.from_numpy(stacked).permute(0, 3, 1, 2).float() / 255,
            Tensor(is_labeled).reshape(len(masks), len(class_names)),
        )


def _pad_boxes(images: tuple[AnnotatedImage, ...]) -> tuple[Tensor, Tensor]:
    """Return the padded boxes (B, M, 4) and class ids (B, M) of `images`. M is at least 1."""
    max_box_count = max(1, *(len(image.boxes) for image in images))
    boxes = np.zeros((len(images), max_box_count, 4), np.float32)
    class_ids = np.full((len(images), max_box_count), -1)
    for index, image in enumerate(images):
        boxes[index, : len(image.boxes)] = image.boxes
        class_ids[index, : len(image.boxes)] = image.class_ids
    return torch.from_numpy(boxes), torch.from_numpy(class_ids)
