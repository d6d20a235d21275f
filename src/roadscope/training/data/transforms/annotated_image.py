"""An image with its boxes and masks as arrays: the input and output of the transforms."""

from dataclasses import dataclass

import cv2
import numpy as np

from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.samples import Sample
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.preprocess import compute_resized_size, open_model_input
from roadscope.media.resize import resize_image

MASK_COVERAGE_THRESHOLD = 127  # a mask value above this is more than half covered
# The region that is road in most forward views, as (x, y) fractions of the image size.
_DEFAULT_ROAD_POLYGON = np.array([(0.4, 0.55), (0.6, 0.55), (1, 0.75), (1, 1), (0, 1), (0, 0.75)])


@dataclass(frozen=True)
class AnnotatedImage:
    pixels: np.ndarray  # (H, W, 3) uint8
    boxes: np.ndarray  # (N, 4): xyxy in pixels
    class_ids: np.ndarray  # (N,)
    masks: np.ndarray | None = None  # (H, W, mask classes) uint8: coverage, where 255 is full

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in pixels."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.masks is None else self.masks.nbytes)

    def get_road_mask(self) -> np.ndarray:
        """Return the uint8 road mask (H, W) or, without masks, a forward view's typical one."""
        if self.masks is not None:
            return np.ascontiguousarray(self.masks[..., 0])
        vertices = (_DEFAULT_ROAD_POLYGON * self.size).astype(np.int32)
        return cv2.fillConvexPoly(np.zeros(self.pixels.shape[:2], np.uint8), vertices, 255)


def load_annotated_image(sample: Sample, info: ModelInfo) -> AnnotatedImage:
    """Decode `sample` at the size that inference with `info` uses, without its crowd boxes."""
    size, mask_classes = compute_resized_size(sample.size, info), info.mask_classes
    box_indices = [i for i, annotation in enumerate(sample.annotations) if not annotation.crowd]
    boxes = sample.get_boxes()[box_indices] * np.tile(np.divide(size, sample.size), 2)
    labels = [sample.annotations[index].label for index in box_indices]
    masks = None
    if sample.masks and mask_classes:
        masks = np.zeros((size[1], size[0], len(mask_classes)), np.uint8)
        for name, path in sample.masks.items():
            mask = resize_image(read_mask(path) * np.uint8(255), size)
            masks[..., mask_classes.index(name)] = mask
    class_ids = np.array([info.classes.index(label) for label in labels], np.int64)
    pixels = open_model_input(sample.path, info).read_pixels(size)
    return AnnotatedImage(pixels, boxes, class_ids, masks)
