"""The detector's losses. Each covers only the classes that an image's dataset labels."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torchvision.ops import complete_box_iou_loss

from roadscope.modeling.heads import DISTANCE_BINS, CellPredictions, decode_boxes
from roadscope.training.distributed import all_reduce_sum, batch_mean
from roadscope.training.losses.assigner import Assignment

CLASS_WEIGHT = 1.0
BOX_WEIGHT = 5.0
DISTRIBUTION_WEIGHT = 1.0
_DICE_SMOOTHING = 10


def distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Return the cross-entropy (P,) against the two bins around each distance (Li et al., 2020).

    `logits` is (P, 4, bins), and `distances` is (P, 4), in strides.
    """
    bins = torch.arange(DISTANCE_BINS, device=logits.device)
    targets = (1 - (distances.clamp(0, DISTANCE_BINS - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(targets * logits.log_softmax(-1)).sum(-1).mean(-1)


def detection_losses(
    cells: CellPredictions, assignment: Assignment, labeled_classes: Tensor
) -> dict[str, Tensor]:
    """Return the weighted class, box and distribution losses.

    `labeled_classes` (B, classes) is 1 where an image's dataset labels the class.
    """
    class_loss = binary_cross_entropy_with_logits(
        cells.class_logits, assignment.scores, weight=labeled_classes[:, None], reduction="sum"
    )
    image_indices, cell_indices = assignment.is_positive.nonzero(as_tuple=True)
    weights = assignment.scores[image_indices, cell_indices].sum(-1)
    target_boxes = assignment.boxes[image_indices, cell_indices]
    logits = cells.distance_logits[image_indices, cell_indices]  # (P, 4, bins)
    centers, strides = cells.centers[cell_indices], cells.strides[cell_indices]
    predicted_boxes = decode_boxes(logits, centers, strides)
    distances_px = torch.cat([centers - target_boxes[:, :2], target_boxes[:, 2:] - centers], 1)
    box_loss = complete_box_iou_loss(predicted_boxes, target_boxes) @ weights
    distribution_loss = distribution_focal_loss(logits, distances_px / strides) @ weights
    local_sums = torch.stack([class_loss, box_loss, distribution_loss, weights.sum()])
    class_loss, box_loss, distribution_loss, weight_sum = all_reduce_sum(local_sums)
    normalizer = weight_sum.detach().clamp(min=1)
    return {
        "class": CLASS_WEIGHT * class_loss / normalizer,
        "box": BOX_WEIGHT * box_loss / normalizer,
        "distribution": DISTRIBUTION_WEIGHT * distribution_loss / normalizer,
    }


def compute_mask_weights(targets: Tensor, labeled_classes: Tensor) -> Tensor:
    """Return weights (K, classes, H, W) that are 1 where `targets`, of that shape, are known.

    `labeled_classes` is (K, classes), and class 0 is the road. Outside a labeled road, every class
    is known to be absent.
    """
    weight = labeled_classes[..., None, None]
    return torch.maximum(weight, weight[:, :1] * (1 - targets[:, :1]))


def mask_loss(logits: Tensor, targets: Tensor, weight: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss, pooled over the batch since cracks cover few pixels.

    `logits` and `targets` are (K, classes, H, W), and `weight` broadcasts against them.
    """
    entropy = binary_cross_entropy_with_logits(logits, targets, weight=weight, reduction="none")
    probabilities, targets = logits.sigmoid() * weight, targets * weight
    intersection, cardinality = (
        all_reduce_sum(values.sum((0, 2, 3)))
        for values in (probabilities * targets, probabilities + targets)
    )
    mean_entropy = batch_mean(entropy)
    dice = (2 * intersection + _DICE_SMOOTHING) / (cardinality + _DICE_SMOOTHING)
    return mean_entropy + (1 - dice).mean()
