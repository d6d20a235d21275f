"""Model-label the road in a sample of RDD2022's train images, which come with boxes only.

    python recipes/bundled/label_road.py CORPUS

A linear classifier on DINOv2's patch features learns from the real road masks of `brazil` and
`rtk`, and from weak labels in RDD2022. In forward views, a cluster of features is road if boxes
often cover it. In close and overhead views, the interior of a box is road. The masks are written to
CORPUS/derived/model-labelled-road. Run convert_rtk.py first.
"""

import sys
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import timm
import torch
from torch import Tensor, nn

from roadscope.datasets.formats.masks import read_mask
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Sample, select_evenly_spaced
from roadscope.datasets.splits import ensure_splits
from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_file import Photo, save_image
from roadscope.training.hardware import choose_device

OUTPUT_DIRECTORY = Path("derived", "model-labelled-road")
ENCODER = "vit_small_patch14_dinov2.lvd142m"
PATCH_SIZE_PX = 14
ON_ROAD_CLASSES = (*DAMAGE_LABELS, "D43", "D44", "D50", "Repair")
CLUSTER_COUNT = 60
# Bounds on the fraction of a cluster's patches that lie in boxes.
MIN_ROAD_FRACTION, MAX_BACKGROUND_FRACTION = 0.02, 0.002
MASK_SIZE_PX = 256
MIN_LOGIT = 2.0  # at 0, the masks spread onto verges and pedestrians
MIN_COMPONENT_FRACTION = 0.02
ROAD, BACKGROUND, UNKNOWN = 1, 0, -1


class Subset(NamedTuple):
    path: str
    image_count: int
    grid_size: int  # patches along each edge of an image
    is_forward_view: bool = True


SUBSETS = (
    Subset("brazil", 40, 24),
    Subset("derived/rtk", 70, 24),
    Subset("rdd2022/japan", 200, 24),
    Subset("rdd2022/india", 160, 24),
    Subset("rdd2022/czech", 70, 24),
    Subset("rdd2022/usa", 120, 24),
    Subset("rdd2022/norway", 90, 24),
    Subset("rdd/motorbike", 60, 16, is_forward_view=False),
    Subset("rdd/drone", 80, 16, is_forward_view=False),
)


@torch.no_grad()
def extract_features(encoder: nn.Module, samples: list[Sample], grid_size: int) -> Tensor:
    """Return the patch features of `samples`, as (images, grid_size, grid_size, channels)."""
    mean, std = (Tensor(encoder.pretrained_cfg[key]) * 255 for key in ("mean", "std"))
    device, features = next(encoder.parameters()).device, []
    for group in batched(samples, 4, strict=False):
        pixels = [
            Photo(sample.path).read_pixels((PATCH_SIZE_PX * grid_size,) * 2) for sample in group
        ]
        batch = ((torch.tensor(np.array(pixels)) - mean) / std).permute(0, 3, 1, 2)
        tokens = encoder.forward_features(batch.to(device))[:, 1:]
        features.append(tokens.unflatten(1, (grid_size, grid_size)).half().cpu())
    return torch.cat(features)


def rasterize_boxes(sample: Sample, grid_size: int) -> np.ndarray:
    """Return (grid_size, grid_size), true for the patches in the interior of a box."""
    is_inside = np.zeros((grid_size, grid_size), bool)
    for x1, y1, x2, y2 in sample.get_boxes() / np.tile(sample.size, 2) * grid_size:
        dx, dy = (x2 - x1) / 5, (y2 - y1) / 5  # a box's corners often lie off the road
        is_inside[int(y1 + dy) : int(y2 - dy) + 1, int(x1 + dx) : int(x2 - dx) + 1] = True
    return is_inside


def label_clusters(features: Tensor, is_in_box: np.ndarray) -> np.ndarray:
    """Label each patch by the fraction of its k-means cluster that boxes cover."""
    points = nn.functional.normalize(features.flatten(0, 2).float())
    centers = points[torch.randperm(len(points))[:CLUSTER_COUNT]]
    for _ in range(12):
        nearest = (points @ centers.T).argmax(1)
        centers = nn.functional.normalize(torch.zeros_like(centers).index_add(0, nearest, points))
    clusters = nearest.numpy()
    fractions = np.bincount(clusters, is_in_box.ravel()) / np.bincount(clusters).clip(1)
    conditions = [fractions > MIN_ROAD_FRACTION, fractions < MAX_BACKGROUND_FRACTION]
    return np.select(conditions, [ROAD, BACKGROUND], UNKNOWN)[clusters].reshape(is_in_box.shape)


def label_patches(subset: Subset, samples: list[Sample], features: Tensor) -> np.ndarray:
    """Return ROAD, BACKGROUND or UNKNOWN for each patch of `features`."""
    if samples[0].masks:
        size = (subset.grid_size,) * 2
        masks = (read_mask(sample.masks["road"]).astype(np.float32) for sample in samples)
        coverage = np.array([cv2.resize(m, size, interpolation=cv2.INTER_AREA) for m in masks])
        return np.where(coverage > 0.5, ROAD, BACKGROUND)
    is_in_box = np.array([rasterize_boxes(sample, subset.grid_size) for sample in samples])
    if subset.is_forward_view:
        return label_clusters(features, is_in_box)
    return np.where(is_in_box, ROAD, UNKNOWN)


def fit_classifier(labeled_subsets: list[tuple[Tensor, np.ndarray]]) -> nn.Module:
    """Fit a linear classifier, on equally many road and background patches of each subset."""
    pools = [
        (features[torch.from_numpy(labels == label)], label)
        for features, labels in labeled_subsets
        for label in (ROAD, BACKGROUND)
        if (labels == label).any()
    ]
    classifier = nn.Linear(pools[0][0].shape[-1], 1)
    optimizer = torch.optim.AdamW(classifier.parameters(), 2e-3, weight_decay=1.0)
    targets = Tensor([label for _, label in pools]).repeat_interleave(128)
    for _ in range(1500):
        batch = torch.cat([pool[torch.randint(len(pool), (128,))] for pool, _ in pools])
        logits = classifier(batch.float())[:, 0]
        nn.functional.binary_cross_entropy_with_logits(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad()
    return classifier.requires_grad_(False)


def predict_mask(classifier: nn.Module, features: Tensor) -> np.ndarray:
    """Return one image's road mask, without small connected components."""
    logits = cv2.GaussianBlur(classifier(features.float()).numpy(), (0, 0), 0.5)
    is_road = cv2.resize(logits, (MASK_SIZE_PX,) * 2, interpolation=cv2.INTER_CUBIC) > MIN_LOGIT
    _, components, statistics, _ = cv2.connectedComponentsWithStats(is_road.view(np.uint8))
    areas = statistics[components, cv2.CC_STAT_AREA]
    return is_road & (areas > MIN_COMPONENT_FRACTION * is_road.size)


def label_road(corpus: Path) -> None:
    """Write a mask for each sampled image that has none. The directory appears when complete."""
    torch.manual_seed(0)
    encoder = timm.create_model(ENCODER, pretrained=True, dynamic_img_size=True)
    encoder.eval().to(choose_device())
    labeled_subsets, unmasked_images = [], []
    for subset in SUBSETS:
        dataset = load_dataset(corpus / subset.path, ON_ROAD_CLASSES)
        ensure_splits(dataset)
        samples = select_evenly_spaced([dataset.get_split("train")], subset.image_count)
        features = extract_features(encoder, samples, subset.grid_size)
        labeled_subsets.append((features, label_patches(subset, samples, features)))
        if not samples[0].masks:
            unmasked_images += zip(samples, features, strict=True)
    classifier = fit_classifier(labeled_subsets)
    temporary_directory = (corpus / OUTPUT_DIRECTORY).with_suffix(".tmp")
    for sample, features in unmasked_images:
        mask = predict_mask(classifier, features)
        save_image(mask, temporary_directory / f"{sample.path.stem}.png")
    temporary_directory.rename(corpus / OUTPUT_DIRECTORY)


if __name__ == "__main__":
    label_road(Path(sys.argv[1]))
