"""The augmentation pipeline for detection and segmentation, which applies the transforms."""

from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from numpy.random import Generator, default_rng

from roadscope.datasets.patches import Patch, load_patches
from roadscope.datasets.samples import Dataset, Sample
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.preprocess import compute_resized_size
from roadscope.inference.tiling import compute_tile_windows
from roadscope.labels import POTHOLE
from roadscope.training.data.sampler import oversample_rare_classes
from roadscope.training.data.transforms.annotated_image import AnnotatedImage
from roadscope.training.data.transforms.cache import ImageCache
from roadscope.training.data.transforms.copy_paste import (
    extract_background_patches,
    extract_object_patches,
    inpaint_cracks,
    paste_patches,
)
from roadscope.training.data.transforms.dashcam import add_vehicle_hood
from roadscope.training.data.transforms.geometric import (
    apply_random_affine,
    build_mosaic,
    choose_zoom_box,
    flip_overhead_image,
    zoom_to_box,
)
from roadscope.training.data.transforms.pavement_overlay import (
    generate_block_paving,
    overlay_pavement,
)
from roadscope.training.data.transforms.photometric import apply_photometric_augmentation
from roadscope.training.data.transforms.pothole_placement import insert_synthetic_potholes
from roadscope.training.data.transforms.surfaces import recolor_road
from roadscope.training.recipe import DataSource, Recipe

_MAX_PATCH_SOURCE_IMAGES = 500


@dataclass
class SampleStream:
    """The train samples of one dataset, and the patches to paste into them."""

    dataset: Dataset
    source: DataSource
    samples: list[Sample]  # with repeats, for class balancing and for each tile of a large image
    patches: list[Patch]

    def sample_mosaic_partners(self, sample_index: int, count: int, rng: Generator) -> np.ndarray:
        """Return the indices (count,) of random samples with the mask classes of `sample_index`.

        A mosaic's mask is supervised as a whole, so every tile must have it, or none.
        """
        candidates = self._indices_by_mask_classes[frozenset(self.samples[sample_index].masks)]
        return candidates[rng.integers(len(candidates), size=count)]

    @cached_property
    def _indices_by_mask_classes(self) -> dict[frozenset[str], np.ndarray]:
        keys = [frozenset(sample.masks) for sample in self.samples]
        return {key: np.flatnonzero([other == key for other in keys]) for key in set(keys)}


class AugmentationPipeline:
    """Applies `recipe.augmentation`. It has a stream for each dataset that has train samples."""

    def __init__(self, datasets: list[Dataset], recipe: Recipe, info: ModelInfo) -> None:
        self._settings, self._info = recipe.augmentation, info
        self._image_cache = ImageCache(info)
        self.streams: list[SampleStream] = []
        load_cached_patches = cache(load_patches)  # datasets may share a patch directory
        for dataset, source in zip(datasets, recipe.data, strict=True):
            if not (samples := dataset.get_split("train")):
                continue
            patches = list(load_cached_patches(source.patches)) if source.patches else []
            if patches:
                images = [self._image_cache[s] for s in samples[:_MAX_PATCH_SOURCE_IMAGES]]
                patches += extract_background_patches(images, patches, default_rng(recipe.seed))
                patches += extract_object_patches(images, info.classes)
            if recipe.balance_classes:
                samples = oversample_rare_classes(samples)
            samples_per_tile = [
                sample
                for sample in samples
                for _ in compute_tile_windows(compute_resized_size(sample.size, info), info)
            ]
            self.streams.append(SampleStream(dataset, source, samples_per_tile, patches))
        self._pavement_streams = [
            stream for stream in self.streams if stream.source.view in ("close", "overhead")
        ]

    def preload_images(self) -> None:
        self._image_cache.preload_samples(
            sample for stream in self.streams for sample in stream.samples
        )

    def augment_sample(
        self,
        stream: SampleStream,
        sample_index: int,
        output_size: int,
        progress: float,
        rng: Generator,
    ) -> AnnotatedImage:
        """Return an augmented square crop (output_size, output_size, 3) of a sample of `stream`.

        `progress` is the completed fraction of the run, which decides whether mosaic is still on.
        """
        settings, is_forward_view = self._settings, stream.source.view == "forward"
        image = self._load_full_image(stream, sample_index, rng)
        mosaic_probability = (2 if is_forward_view else 1) * settings.mosaic
        should_zoom = _sample_bernoulli(settings.zoom, rng)
        if should_zoom and (box := choose_zoom_box(image, self._info.classes, rng)) is not None:
            image = zoom_to_box(image, box, output_size, rng)
        elif rng.random() < mosaic_probability and progress < settings.mosaic_until:
            indices = stream.sample_mosaic_partners(sample_index, 1 if is_forward_view else 3, rng)
            partners = [self._load_full_image(stream, index, rng) for index in indices]
            image = build_mosaic([image, *partners], output_size, settings, rng)
        else:
            image = apply_random_affine(image, (output_size, output_size), settings, rng)
        # Potholes are rendered after cropping and scaling, so that large ones are sharp.
        image = self._insert_potholes(image, stream, rng)
        return replace(image, pixels=self._augment_appearance(image.pixels, rng))

    def _insert_potholes(
        self, image: AnnotatedImage, stream: SampleStream, rng: Generator
    ) -> AnnotatedImage:
        view = stream.source.view
        is_applicable = self._info.inputs == "photo" and POTHOLE in stream.dataset.classes
        if view and is_applicable and _sample_bernoulli(self._settings.potholes, rng):
            return insert_synthetic_potholes(image, view, self._info.classes, rng)
        return image

    def _augment_appearance(self, pixels: np.ndarray, rng: Generator) -> np.ndarray:
        """Augment `pixels` (H, W, 3) photometrically. Lighting does not affect range channels."""
        if self._info.inputs == "photo":
            return apply_photometric_augmentation(pixels, self._settings, rng)
        if self._info.inputs == "range":
            return pixels
        intensity = np.repeat(pixels[..., :1], 3, 2)
        intensity = apply_photometric_augmentation(intensity, self._settings, rng)
        return np.dstack([intensity[..., 1], pixels[..., 1:]])

    def _load_full_image(
        self, stream: SampleStream, sample_index: int, rng: Generator
    ) -> AnnotatedImage:
        """Return a sample's image with all the augmentations that precede cropping."""
        image = self._composite_image(stream, sample_index, rng)
        if self._info.inputs == "photo" and _sample_bernoulli(self._settings.surface, rng):
            return recolor_road(image, rng)
        return image

    def _composite_image(
        self, stream: SampleStream, sample_index: int, rng: Generator
    ) -> AnnotatedImage:
        """Return a sample's image with the overlays, patches and flips that suit its view."""
        image, settings = self._image_cache[stream.samples[sample_index]], self._settings
        if stream.source.view == "overhead":
            return flip_overhead_image(image, self._info.classes, rng)
        is_forward_view = stream.source.view == "forward"
        if is_forward_view and _sample_bernoulli(settings.healing, rng):
            image = inpaint_cracks(image, self._info.classes)
        if is_forward_view and len(image.boxes) == 0 and rng.random() < settings.block_paving:
            for _ in range(2):
                pavement = generate_block_paving(rng)
                image = overlay_pavement(image, pavement, is_overhead=True, rng=rng)
            return image
        if is_forward_view and self._pavement_streams and rng.random() < settings.pavement:
            donor = self._pavement_streams[int(rng.integers(len(self._pavement_streams)))]
            pavement = self._composite_image(donor, int(rng.integers(len(donor.samples))), rng)
            image = overlay_pavement(image, pavement, donor.source.view == "overhead", rng)
        if stream.patches:
            patch_count = int(rng.integers(settings.pasted_patches + 1))
            image = paste_patches(image, stream.patches, self._info.classes, patch_count, rng)
        if is_forward_view and rng.random() < settings.bonnet:
            image = add_vehicle_hood(image, rng)
        return image


def _sample_bernoulli(probability: float, rng: Generator) -> bool:
    """Return True with `probability`. If it is 0, `rng` is not advanced."""
    return probability > 0 and rng.random() < probability
