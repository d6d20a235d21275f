"""How much more often pretraining masks patches with cracks than patches without, on brazil."""

import argparse
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import torch

from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Sample
from roadscope.media.image_file import Photo
from roadscope.modeling.deployable import to_network_input
from roadscope.modeling.vit.saliency import PATCH_SIZE
from roadscope.training.losses.self_supervised import compute_masking_rates, split_patches
from roadscope.training.recipe import Pretraining
from roadscope.training.tasks.pretraining import MIN_ROAD_FRACTION, SALIENCY_FUNCTIONS

IMAGE_SIZE = (512, 320)
MIN_CRACK_FRACTION = 0.01  # of a patch's pixels


def compute_patch_fractions(samples: list[Sample], mask_class: str) -> torch.Tensor:
    """Return the fraction of each patch that `mask_class` covers, of shape (samples, patches)."""
    grid_size = (IMAGE_SIZE[0] // PATCH_SIZE, IMAGE_SIZE[1] // PATCH_SIZE)
    masks = (read_mask(sample.masks[mask_class]).astype(np.float32) for sample in samples)
    fractions = [cv2.resize(mask, grid_size, interpolation=cv2.INTER_AREA) for mask in masks]
    return torch.from_numpy(np.stack(fractions)).flatten(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path, help="a directory with images/, road/ and crack/")
    samples = load_dataset(parser.parse_args().split).samples
    images = [Photo(sample.path).read_pixels(IMAGE_SIZE) for sample in samples]
    batches = torch.from_numpy(np.stack(images)).split(8)
    is_road = compute_patch_fractions(samples, "road") > MIN_ROAD_FRACTION
    has_crack = compute_patch_fractions(samples, "crack") > MIN_CRACK_FRACTION
    noise = torch.rand(is_road.shape, generator=torch.Generator().manual_seed(0))
    saliency_maps = {
        name: torch.cat([compute_saliency(to_network_input(batch)).flatten(1) for batch in batches])
        for name, compute_saliency in SALIENCY_FUNCTIONS.items()
    }
    print(f"{len(samples)} frames. Masked patches: with cracks, without, and road without cracks")
    for name, is_road_only in product(saliency_maps, (False, True)):
        saliency = saliency_maps[name] * is_road if is_road_only else saliency_maps[name]
        _, masked_indices = split_patches(
            saliency, noise, Pretraining().salient_share, compute_masking_rates(1)
        )
        is_masked = torch.zeros(is_road.shape).scatter(1, masked_indices, 1)
        crack_rate, other_rate, road_rate = (
            is_masked[subset].mean() for subset in (has_crack, ~has_crack, ~has_crack & is_road)
        )
        print(
            f"{name:8}{'within the road' if is_road_only else 'full frames':17}"
            f"{crack_rate:.0%}, {other_rate:.0%} ({crack_rate / other_rate:.2f} times), "
            f"{road_rate:.0%} ({crack_rate / road_rate:.2f} times)"
        )


if __name__ == "__main__":
    main()
