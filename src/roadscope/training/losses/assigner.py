"""Task-aligned assignment of target boxes to grid cells (Feng et al., TOOD, 2021)."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from roadscope.modeling.heads import CellPredictions

CELLS_PER_BOX = 10
SCORE_POWER = 0.5
IOU_POWER = 6.0


class Assignment(NamedTuple):
    """The targets of the N cells of each of B images."""

    is_positive: Tensor  # (B, N) bool
    boxes: Tensor  # (B, N, 4); valid for positive cells
    scores: Tensor  # (B, N, classes): the soft class targets
    class_ids: Tensor  # (B, N); valid for positive cells


def elementwise_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the IoU (...) of xyxy boxes (..., 4) that broadcast against each other."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = boxes1.unbind(-1), boxes2.unbind(-1)
    width = (torch.minimum(ax2, bx2) - torch.maximum(ax1, bx1)).clamp(min=0)
    height = (torch.minimum(ay2, by2) - torch.maximum(ay1, by1)).clamp(min=0)
    intersection = width * height
    union = (ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - intersection
    return intersection / (union + 1e-7)


@torch.no_grad()
def assign_targets(cells: CellPredictions, boxes: Tensor, class_ids: Tensor) -> Assignment:
    """Assign each box to the cells inside it that have the highest score^α · IoU^β.

    `boxes` is (B, M, 4) and `class_ids` is (B, M), with -1 for padding. For the containment test,
    a box is widened to the finest stride, or a thin crack could fall between two rows of cells.
    """
    class_count = cells.class_logits.shape[-1]
    box_centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    half_sizes = ((boxes[..., 2:] - boxes[..., :2]) / 2).clamp(min=cells.strides.min() / 2)
    is_inside = (class_ids >= 0)[..., None]  # broadcasts to (B, M, N)
    for axis in (0, 1):
        offsets = cells.centers[:, axis] - box_centers[..., axis, None]
        is_inside = is_inside & (offsets.abs() <= half_sizes[..., axis, None])

    ious = elementwise_box_iou(boxes[:, :, None], cells.decode_boxes()[:, None]) * is_inside
    class_ids = class_ids.clamp(min=0)
    scores = cells.class_logits.transpose(1, 2).sigmoid().take_along_dim(class_ids[..., None], 1)
    alignment = scores.pow(SCORE_POWER) * ious.pow(IOU_POWER)
    ranking = alignment.masked_fill(~is_inside, -1)
    top_indices = ranking.topk(min(CELLS_PER_BOX, ranking.shape[-1])).indices
    is_matched = torch.zeros_like(is_inside).scatter_(2, top_indices, True) & is_inside

    # A cell that matches several boxes takes the one with the highest IoU.
    box_indices = ious.masked_fill(~is_matched, -1).argmax(1)
    is_matched &= torch.arange(boxes.shape[1], device=boxes.device)[:, None] == box_indices[:, None]
    alignment, ious = alignment * is_matched, ious * is_matched
    # The target scores of a box are its alignments, scaled so that the largest equals its best IoU.
    quality = alignment / (alignment.amax(2, keepdim=True) + 1e-12) * ious.amax(2, keepdim=True)
    class_ids = class_ids.gather(1, box_indices)
    target_scores = one_hot(class_ids, class_count) * quality.amax(1)[..., None]
    target_boxes = boxes.take_along_dim(box_indices[..., None], 1)
    return Assignment(is_matched.any(1), target_boxes, target_scores, class_ids)
