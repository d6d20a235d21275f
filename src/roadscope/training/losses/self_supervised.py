"""Masking, schedules and losses. Equation numbers are those of the self-supervised paper."""

import math
from collections.abc import Sequence
from itertools import permutations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from roadscope.training.distributed import batch_mean

PAPER_EPOCHS = 200
CONTRASTIVE_TEMPERATURE = 0.07
CONSISTENCY_WEIGHT = 0.1
MMD_BANDWIDTHS = (0.1, 1.0, 10.0)


def compute_masking_rates(progress: float) -> tuple[float, float]:
    """Return the masking rates of the salient patches and of the others (Eq. 5).

    `progress` is the fraction of the budget that is spent, and replaces the paper's epoch.
    """
    ramp = 1 / (1 + math.exp(-(PAPER_EPOCHS * progress - 50) / 20))
    return 0.5 + 0.3 * ramp, 0.5 - 0.1 * ramp


def compute_reconstruction_weight(progress: float) -> float:
    """Return the weight of the reconstruction loss at `progress` (Eq. 9)."""
    return 2.0 - 1.5 * progress


def split_patches(
    saliency: Tensor, noise: Tensor, salient_fraction: float, masking_rates: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Return the indices of the visible and of the masked patches (Eq. 4, with fixed counts).

    `saliency` and `noise` are (B, N). `masking_rates` applies to the top `salient_fraction` of the
    patches and to the rest. Within each group, the patches with the lowest `noise` are masked.
    """
    ranked_indices = saliency.argsort(dim=1, descending=True, stable=True)
    groups = ranked_indices.tensor_split([round(salient_fraction * ranked_indices.shape[1])], 1)
    visible, masked = [], []
    for group, rate in zip(groups, masking_rates, strict=True):
        shuffled = group.gather(1, noise.gather(1, group).argsort(1))
        masked_count = round(rate * group.shape[1])
        masked.append(shuffled[:, :masked_count])
        visible.append(shuffled[:, masked_count:])
    return torch.cat(visible, 1), torch.cat(masked, 1)


def contrastive_loss(first_view: Tensor, second_view: Tensor) -> Tensor:
    """Return Eq. 6 for the embeddings (B, C) of two views, averaged over all 2B embeddings."""
    embeddings = normalize(torch.cat([first_view, second_view]))
    similarity = (embeddings @ embeddings.T / CONTRASTIVE_TEMPERATURE).fill_diagonal_(-math.inf)
    positive_indices = torch.arange(len(embeddings), device=embeddings.device).roll(len(first_view))
    return cross_entropy(similarity, positive_indices)


def consistency_loss(scales: Sequence[Tensor]) -> Tensor:
    """Return Eq. 13 for the features (B, C) of each scale, after L2 normalization."""
    pairs = permutations([normalize(features) for features in scales], 2)
    return batch_mean(torch.stack([(a.detach() - b).square().sum(1) for a, b in pairs]).sum(0))


def compute_feature_spread(features: Tensor) -> float:
    """Return the standard deviation of the L2-normalized `features` (B, C) over the batch.

    It is near 1 for diverse features, and 0 after a collapse.
    """
    return float(normalize(features.float()).var(0, correction=0).sum().sqrt())


def mmd_loss(source: Tensor, target: Tensor) -> Tensor:
    """Return the maximum mean discrepancy (Eq. 16) between two sets of features (B, C).

    The features are L2-normalized, and the kernel is the mean of three Gaussians.
    """
    features = normalize(torch.cat([source, target]))
    distances = (2 - 2 * features @ features.T).clamp(min=0)
    kernel = torch.stack([(-distances / (2 * width**2)).exp() for width in MMD_BANDWIDTHS]).mean(0)
    signs = kernel.new_tensor([1 / len(source)] * len(source) + [-1 / len(target)] * len(target))
    return signs @ kernel @ signs
