"""Distillation losses. Feature maps are (B, C, H, W), and boxes are xyxy (B, M, 4), in pixels."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, huber_loss, kl_div, one_hot

from roadscope.modeling.heads import CellPredictions, compute_cell_centers
from roadscope.training.distributed import all_gather_rows, all_reduce_sum, batch_mean
from roadscope.training.losses.assigner import elementwise_box_iou

MAX_RELATION_INSTANCES = 32
PRIOR_SIZE_IN_STRIDES = 5
_MASKED_LOGIT = -1e4
_MIN_TEACHER_SCORE = 0.05  # for a cell's box to be distilled
_MIN_OUTPUT_NORMALIZER = 10


def compute_box_coverage(boxes: Tensor, features: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """Return the fraction of each row (B, M, H) and column (B, M, W) that each box covers."""

    def compute_axis_coverage(start: Tensor, end: Tensor, cell_count: int) -> Tensor:
        edges = torch.arange(cell_count, device=boxes.device)
        return (end[..., None] - edges).clamp(0, 1) - (start[..., None] - edges).clamp(0, 1)

    x1, y1, x2, y2 = (boxes / stride).unbind(-1)
    height, width = features.shape[2:]
    return compute_axis_coverage(y1, y2, height), compute_axis_coverage(x1, x2, width)


def masked_feature_loss(student: Tensor, teacher: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """Return MGKD's Eq. 6 for one level: the error inside `boxes`, weighted by attention."""
    rows, columns = compute_box_coverage(boxes, teacher, stride)
    attention = teacher.abs().mean(1)
    max_attention = attention.amax((1, 2), keepdim=True).clamp(min=1e-6)
    mask = (rows.mT @ columns > 0) * attention / max_attention
    errors = (student - teacher).square().mean(1)
    return all_reduce_sum((mask * errors).sum()) / all_reduce_sum(mask.sum()).clamp(min=1e-6)


def pool_instance_features(
    features: Tensor, boxes: Tensor, is_valid: Tensor, stride: int
) -> Tensor:
    """Return the mean (K, C) of `features` inside each of the K boxes where `is_valid` (B, M)."""
    rows, columns = compute_box_coverage(boxes, features, stride)
    weights = (rows[..., None] * columns[..., None, :]).flatten(2)
    means = weights @ features.flatten(2).mT / weights.sum(2, keepdim=True).clamp(min=1e-6)
    return means[is_valid]


def relation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return MGKD's Eqs. 7 and 8 on a random subset of the instance features (K, C)."""
    student, teacher = all_gather_rows(student), all_gather_rows(teacher)
    if len(student) < 2:
        return 0 * student.sum()
    first, second = torch.combinations(torch.randperm(len(student))[:MAX_RELATION_INSTANCES]).T
    first, second = first.to(student.device), second.to(student.device)
    # The gradient of rows[first] is summed by several CPU threads, in an order that varies.
    distances = [
        (rows.index_select(0, first) - rows.index_select(0, second)).norm(dim=1)
        for rows in (student, teacher)
    ]
    return huber_loss(*(values / values.mean().clamp(min=1e-6) for values in distances))


def decoupled_logit_loss(
    student: Tensor, teacher: Tensor, targets: Tensor, temperature: float, non_target_weight: float
) -> Tensor:
    """Return MGKD's Eq. 9 in the form of Decoupled KD (Zhao et al., 2022).

    `student` and `teacher` are logits (P, classes), and `targets` holds the class ids (P,).
    """
    is_target = one_hot(targets, student.shape[1]).bool()

    def split_logits(logits: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log-probabilities of target versus non-target, and among the non-targets."""
        logits = logits / temperature
        non_target_logits = logits.masked_fill(is_target, _MASKED_LOGIT)
        binary_logits = torch.stack([logits[is_target], non_target_logits.logsumexp(1)], 1)
        return binary_logits.log_softmax(1), non_target_logits.log_softmax(1)

    target_loss, non_target_loss = (
        kl_div(*log_probabilities, reduction="none", log_target=True).sum(1)
        for log_probabilities in zip(split_logits(student), split_logits(teacher), strict=True)
    )
    return temperature**2 * batch_mean(target_loss + non_target_weight * non_target_loss)


def imitation_loss(student: Tensor, teacher: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """Return the fine-grained imitation loss (Wang et al., 2019) on the cells near `boxes`."""
    centers, half_size = compute_cell_centers(teacher, stride), PRIOR_SIZE_IN_STRIDES * stride / 2
    priors = torch.cat([centers - half_size, centers + half_size], 1)
    ious = elementwise_box_iou(boxes[:, :, None], priors)
    is_near_box = (ious > ious.amax(2, keepdim=True) / 2).any(1)
    return batch_mean((student - teacher).square().sum(1).flatten(1)[is_near_box]) / 2


def anchor_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the mean squared error of a feature map, relative to the teacher's mean square."""
    return batch_mean((student - teacher).square()) / batch_mean(teacher.square()).clamp(min=1e-6)


def binary_kl_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """Return the elementwise KL(teacher ‖ student) between the sigmoids of two logit tensors."""
    cross_entropy, teacher_entropy = (
        binary_cross_entropy_with_logits(logits, teacher.sigmoid(), reduction="none")
        for logits in (student, teacher)
    )
    return cross_entropy - teacher_entropy


def output_loss(
    student: CellPredictions, teacher: CellPredictions, class_weights: Tensor
) -> Tensor:
    """Return the KL divergence of scores and boxes, weighted by `class_weights` (B, classes)."""
    scores = teacher.class_logits.sigmoid() * class_weights[:, None]
    class_loss = binary_kl_loss(student.class_logits, teacher.class_logits) * class_weights[:, None]
    cell_weights = scores.amax(2)
    is_confident = cell_weights > _MIN_TEACHER_SCORE
    student_bins, teacher_bins = (
        cells.distance_logits[is_confident].log_softmax(-1) for cells in (student, teacher)
    )
    box_loss = (
        kl_div(student_bins, teacher_bins, reduction="none", log_target=True).sum(-1).mean(-1)
    )
    total = all_reduce_sum(class_loss.sum() + box_loss @ cell_weights[is_confident])
    weight_sum = all_reduce_sum(cell_weights[is_confident].sum())
    return total / weight_sum.clamp(min=_MIN_OUTPUT_NORMALIZER)
