"""Evaluating a frozen encoder with linear probes on its features."""

from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pixel_shuffle

from roadscope.boxes import Size
from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.samples import Sample
from roadscope.datasets.subsets import select_per_class_subset
from roadscope.evaluation.classification_metrics import compute_classification_metrics
from roadscope.evaluation.mask_metrics import compute_mask_metrics, count_sample_pixels
from roadscope.inference.postprocess import decode_mask
from roadscope.media.image_file import Photo
from roadscope.media.resize import resize_image
from roadscope.modeling.deployable import to_network_input
from roadscope.modeling.vit.encoder import Encoder, pool_tokens, to_feature_map
from roadscope.modeling.vit.saliency import PATCH_SIZE
from roadscope.training.hardware import Hardware

CRACK_CLASS = "crack"
_BATCH_SIZE = 16
_CELLS_PER_EDGE = 4  # the crack probe predicts a logit for each of 4×4 cells of a patch
_LOGIT_OFFSETS = (0.0, 0.5, 1.0, 1.5)
_OFFSET_TUNING_IMAGE_COUNT = 30


@torch.no_grad()
def extract_features(
    encoder: Encoder, samples: Sequence[Sample], size: Size, hardware: Hardware, dense: bool = False
) -> Tensor:
    """Return (images, channels) features, or (images, rows, columns, channels) if `dense`."""
    encoder.to(hardware.device).eval()
    outputs = []
    for batch in batched(samples, _BATCH_SIZE, strict=False):
        pixels = np.stack([Photo(sample.path).read_pixels(size) for sample in batch])
        images = to_network_input(torch.from_numpy(pixels).to(hardware.device))
        with hardware.autocast():
            tokens = encoder(images)
        features = to_feature_map(tokens, images).movedim(1, -1) if dense else pool_tokens(tokens)
        outputs.append(features.float().cpu())
    return torch.cat(outputs)


def select_few_shot_indices(
    samples: Sequence[Sample], count_per_class: int, seed: int
) -> list[int]:
    indices = {id(sample): index for index, sample in enumerate(samples)}
    return [indices[id(s)] for s in select_per_class_subset(samples, count_per_class, seed)]


class ClassificationProbe:
    """Logistic regression on standardized (images, channels) features, with balanced classes."""

    def __init__(self, features: Tensor, samples: Sequence[Sample]) -> None:
        self._classes = sorted({sample.category or "" for sample in samples})
        targets = torch.tensor([self._classes.index(sample.category or "") for sample in samples])
        class_weights = 1 / torch.bincount(targets)
        self._predict_logits = _fit_linear_model(
            features,
            output_count=len(self._classes),
            l2_penalty=10 / len(features),
            compute_loss=lambda logits: cross_entropy(logits, targets, class_weights),
        )

    def compute_macro_f1(self, features: Tensor, samples: Sequence[Sample]) -> float:
        predictions = [self._classes[index] for index in self._predict_logits(features).argmax(1)]
        targets = [sample.category or "" for sample in samples]
        return compute_classification_metrics(targets, predictions).macro_f1


def evaluate_crack_probe(
    train_features: Tensor,
    train_samples: Sequence[Sample],
    val_features: Tensor,
    val_samples: Sequence[Sample],
) -> float:
    """Fit a crack segmentation probe and tune its threshold on train; return its F1 on val.

    The features are (images, rows, columns, channels).
    """
    rows, columns = train_features.shape[1:3]
    grid_size = (columns * _CELLS_PER_EDGE, rows * _CELLS_PER_EDGE)
    masks = (read_mask(sample.masks[CRACK_CLASS]) * np.uint8(255) for sample in train_samples)
    coverage = torch.from_numpy(np.stack([resize_image(mask, grid_size) for mask in masks]))
    # The target is 1 for a cell that a crack of one pixel's width crosses.
    targets = (coverage / 255 * PATCH_SIZE / _CELLS_PER_EDGE).clamp(max=1)

    def to_logit_maps(logits: Tensor) -> Tensor:
        patch_logits = logits.reshape(-1, rows, columns, _CELLS_PER_EDGE**2)
        return pixel_shuffle(patch_logits.movedim(-1, 1), _CELLS_PER_EDGE)

    predict_logits = _fit_linear_model(
        train_features.flatten(0, 2),
        output_count=_CELLS_PER_EDGE**2,
        l2_penalty=1e-5,
        compute_loss=lambda x: binary_cross_entropy_with_logits(to_logit_maps(x)[:, 0], targets),
    )

    def compute_f1(features: Tensor, samples: Sequence[Sample], logit_offset: float) -> float:
        logit_maps = to_logit_maps(predict_logits(features.flatten(0, 2))) + logit_offset
        classes = [CRACK_CLASS]
        counts = [
            count_sample_pixels(sample, decode_mask(probabilities, classes, sample.size), classes)
            for sample, probabilities in zip(samples, logit_maps.sigmoid().numpy(), strict=True)
        ]
        return compute_mask_metrics(counts).get(CRACK_CLASS, {"f1": 0.0})["f1"]

    subset = slice(_OFFSET_TUNING_IMAGE_COUNT)
    best_offset = max(
        _LOGIT_OFFSETS,
        key=lambda offset: compute_f1(train_features[subset], train_samples[subset], offset),
    )
    return compute_f1(val_features, val_samples, best_offset)


def _fit_linear_model(
    features: Tensor, output_count: int, l2_penalty: float, compute_loss: Callable[[Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """Fit a linear layer to (N, channels) `features`; return a function from features to logits."""
    mean, std = features.mean(0), features.std(0).clamp(min=1e-6)
    standardized, layer = (features - mean) / std, nn.Linear(features.shape[1], output_count)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    optimizer = torch.optim.LBFGS(layer.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(layer(standardized)) + l2_penalty * layer.weight.square().sum()
        loss.backward()
        return loss

    optimizer.step(evaluate_objective)
    layer.requires_grad_(False)
    return lambda inputs: layer((inputs - mean) / std)
