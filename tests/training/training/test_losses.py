import math

import numpy as np
import pytest
import timm.optim
import torch
from torchvision.ops import box_iou

from roadscope.modeling.heads import DISTANCE_BINS, CellPredictions, compute_cell_centers
from roadscope.training.losses.assigner import assign_targets
from roadscope.training.losses.detection import (
    compute_mask_weights,
    detection_losses,
    distribution_focal_loss,
    mask_loss,
)
from roadscope.training.muon import Muon


def make_random_cells(seed, image_count=2):
    torch.manual_seed(seed)
    centers = compute_cell_centers(torch.zeros(1, 1, 8, 8), 8)
    distance_logits = torch.randn(image_count, 64, 4, DISTANCE_BINS) - 0.5 * torch.arange(
        DISTANCE_BINS
    )
    return CellPredictions(
        torch.randn(image_count, 64, 3), distance_logits, centers, torch.full((64, 1), 8.0)
    )


@pytest.mark.parametrize("seed", range(3))
def test_assigner_matches_reference_loop(seed):
    cells = make_random_cells(seed, image_count=1)
    boxes, class_ids = torch.tensor([[3.0, 3, 43, 45], [19, 17, 61, 50], [0, 0, 0, 0]]), [2, 0, -1]
    ious = box_iou(boxes[:2], cells.decode_boxes()[0])
    alignments, candidates_by_cell = {}, {}
    for box_index, (x1, y1, x2, y2) in enumerate(boxes[:2]):
        for cell_index, (x, y) in enumerate(cells.centers):
            if x1 <= x <= x2 and y1 <= y <= y2:
                alignments[box_index, cell_index] = (
                    cells.class_logits[0, cell_index, class_ids[box_index]].sigmoid() ** 0.5
                    * ious[box_index, cell_index] ** 6
                )
        for _, cell_index in sorted(
            (key for key in alignments if key[0] == box_index), key=alignments.get
        )[-10:]:
            candidates_by_cell.setdefault(cell_index, []).append(box_index)
    box_by_cell = {
        cell_index: max(candidates, key=lambda box_index: ious[box_index, cell_index])
        for cell_index, candidates in candidates_by_cell.items()
    }
    expected = torch.zeros(64, 3)
    for cell_index, box_index in box_by_cell.items():
        box_cells = [cell for cell in box_by_cell if box_by_cell[cell] == box_index]
        scale = max(ious[box_index, cell] for cell in box_cells) / max(
            alignments[box_index, cell] for cell in box_cells
        )
        expected[cell_index, class_ids[box_index]] = alignments[box_index, cell_index] * scale

    assignment = assign_targets(cells, boxes[None], torch.tensor([class_ids]))
    assert assignment.is_positive[0].nonzero().ravel().tolist() == sorted(box_by_cell)
    assert torch.allclose(assignment.scores[0], expected, atol=1e-4)
    assert all(
        torch.equal(assignment.boxes[0, cell_index], boxes[box_index])
        for cell_index, box_index in box_by_cell.items()
    )


def test_box_thinner_than_stride_is_assigned_cells():
    assignment = assign_targets(
        make_random_cells(0, 1), torch.tensor([[[0.0, 14, 64, 17]]]), torch.tensor([[0]])
    )
    assert assignment.is_positive.sum() == 8
    assert assignment.scores.sum() > 0


def test_distribution_focal_loss_matches_closed_form():
    probabilities = torch.full((DISTANCE_BINS,), 0.2 / 14)
    probabilities[2:4] = torch.tensor([0.5, 0.3])
    loss = distribution_focal_loss(probabilities.log().expand(1, 4, -1), torch.full((1, 4), 2.25))
    assert loss.item() == pytest.approx(-0.75 * math.log(0.5) - 0.25 * math.log(0.3))


def test_unlabeled_class_has_no_gradient():
    cells = make_random_cells(0)
    cells.class_logits.requires_grad_()
    boxes, class_ids = torch.tensor([[[8.0, 8, 40, 40]]] * 2), torch.tensor([[0], [-1]])
    labeled_classes = torch.tensor([[1.0, 0, 0], [1, 1, 1]])
    sum(
        detection_losses(cells, assign_targets(cells, boxes, class_ids), labeled_classes).values()
    ).backward()
    assert torch.equal(cells.class_logits.grad.abs().sum(1) > 0, labeled_classes.bool())


def test_batch_without_boxes_has_only_class_loss():
    cells = make_random_cells(0)
    assignment = assign_targets(cells, torch.zeros(2, 1, 4), -torch.ones(2, 1).long())
    losses = detection_losses(cells, assignment, torch.ones(2, 3))
    assert losses["box"] == losses["distribution"] == 0
    assert 0 < losses["class"] < np.inf


def test_unlabeled_mask_class_is_supervised_only_outside_labeled_road():
    logits, targets = torch.randn(2, 3, 4, 4, requires_grad=True), torch.zeros(2, 3, 4, 4)
    targets[0, 0, 2:] = 1
    labeled_classes = torch.tensor([[1.0, 0, 0], [0, 0, 1]])
    mask_loss(logits, targets, compute_mask_weights(targets, labeled_classes)).backward()
    supervised_rows = (logits.grad != 0).all(3).int().tolist()
    assert supervised_rows == [[[1] * 4, [1, 1, 0, 0], [1, 1, 0, 0]], [[0] * 4, [0] * 4, [1] * 4]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muon_matches_timm(dtype):
    torch.manual_seed(0)
    shapes = [(16, 8, 3, 3), (16, 8, 3, 3), (64, 8, 1, 1), (8, 1, 3, 3), (12, 20), (16,)]
    actual, expected = (
        [torch.ones(shape, requires_grad=True) for shape in shapes] for _ in range(2)
    )
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        Muon([{"params": actual} | settings], 0.9, dtype),
        timm.optim.Muon(expected, momentum=0.9, nesterov=True, betas=(0.9, 0.99), **settings),
    ]
    for _ in range(3):
        for parameter, reference in zip(actual, expected, strict=True):
            parameter.grad = torch.randn_like(parameter)
            reference.grad = parameter.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for parameter, reference in zip(actual, expected, strict=True):
        assert (parameter - reference).norm() < 0.05 * (reference - 1).norm()
