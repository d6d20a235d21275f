"""Random resized crops, for classification and pretraining."""

import numpy as np
from numpy.random import Generator

from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.geometric import warp_affine

_MAX_ASPECT_CHANGE = 4 / 3


def apply_random_resized_crop(
    image: AnnotatedImage,
    output_size: int,
    min_area_fraction: float,
    flip_probability: float,
    rng: Generator,
) -> AnnotatedImage:
    """Crop from `min_area_fraction` to all of `image`, resized to (output_size, output_size, 3)."""
    image_size = np.array(image.size)
    stretch = _MAX_ASPECT_CHANGE ** (rng.uniform(-0.5, 0.5) * np.array([1, -1]))
    area_fraction = rng.uniform(min_area_fraction, 1)
    crop_size = np.minimum(image_size * np.sqrt(area_fraction) * stretch, image_size)
    center = rng.uniform(crop_size / 2, image_size - crop_size / 2 + 1e-9)
    linear = np.diag(output_size / crop_size * [-1 if rng.random() < flip_probability else 1, 1])
    matrix = np.column_stack([linear, output_size / 2 - linear @ center])
    return warp_affine(image, matrix, (output_size, output_size))
