import math
from itertools import combinations

import pytest
import torch
from torchvision.ops import box_iou

from roadscope.modeling.heads import CellPredictions
from roadscope.training.losses import distillation

BOXES = torch.tensor([[[8.0, 8, 24, 16], [0, 0, 0, 0]], [[16, 0, 32, 32], [0, 24, 8, 32]]])


@pytest.fixture
def feature_maps():
    torch.manual_seed(0)
    return torch.randn(2, 2, 3, 4, 4)


def test_masked_feature_loss_matches_reference_loop(feature_maps):
    student, teacher = feature_maps
    total = mask_sum = 0
    for image_index, boxes in enumerate(BOXES):
        attention = teacher[image_index].abs().mean(0)
        for y in range(4):
            for x in range(4):
                if any(x1 <= 8 * x < x2 and y1 <= 8 * y < y2 for x1, y1, x2, y2 in boxes):
                    weight = attention[y, x] / attention.max()
                    total += weight * (student - teacher)[image_index, :, y, x].square().sum()
                    mask_sum += weight
    actual = distillation.masked_feature_loss(student, teacher, BOXES, 8)
    assert actual == pytest.approx(float(total / (3 * mask_sum)), rel=1e-5)


def test_instance_feature_is_mean_inside_box(feature_maps):
    is_valid = torch.tensor([[True, False], [True, True]])
    actual = distillation.pool_instance_features(feature_maps[0], BOXES, is_valid, 8)
    expected = [
        feature_maps[0, 0, :, 1, 1:3].mean(1),
        feature_maps[0, 1, :, :, 2:].mean((1, 2)),
        feature_maps[0, 1, :, 3, 0],
    ]
    assert torch.allclose(actual, torch.stack(expected), atol=1e-6)


def test_relation_loss_matches_reference_loop():
    torch.manual_seed(0)
    student, teacher = torch.randn(2, 5, 3) ** 3
    student_distances, teacher_distances = (
        [math.dist(a, b) for a, b in combinations(features, 2)] for features in (student, teacher)
    )
    errors = [
        abs(a / sum(student_distances) - b / sum(teacher_distances)) * 10
        for a, b in zip(student_distances, teacher_distances, strict=True)
    ]
    expected = sum(error**2 / 2 if error < 1 else error - 0.5 for error in errors) / 10
    assert distillation.relation_loss(student, teacher) == pytest.approx(expected, rel=1e-5)
    assert distillation.relation_loss(7 * teacher, teacher) == pytest.approx(0, abs=1e-9)


def test_decoupled_logit_loss_matches_closed_form():
    student, teacher = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[0.8, 0.15, 0.05]])
    target_loss = 0.8 * math.log(0.8 / 0.5) + 0.2 * math.log(0.2 / 0.5)
    non_target_loss = 0.75 * math.log(0.75 / 0.5) + 0.25 * math.log(0.25 / 0.5)
    actual = distillation.decoupled_logit_loss(
        2 * student.log(), 2 * teacher.log(), torch.tensor([0]), 2, 0.25
    )
    assert actual == pytest.approx(4 * (target_loss + 0.25 * non_target_loss), rel=1e-5)


def test_imitation_loss_matches_reference_loop():
    torch.manual_seed(0)
    student, teacher = torch.randn(2, 1, 3, 10, 10)
    boxes, errors = torch.tensor([[[10.0, 12, 44, 40], [0, 0, 0, 0]]]), []
    cells = [(y, x) for y in range(10) for x in range(10)]
    priors = torch.tensor([[8 * x - 16, 8 * y - 16, 8 * x + 24, 8 * y + 24.0] for y, x in cells])
    ious = box_iou(boxes[0, :1], priors)[0]
    for (y, x), iou in zip(cells, ious, strict=True):
        if iou > ious.max() / 2:
            errors.append((student - teacher)[0, :, y, x].square().sum())
    expected = float(sum(errors)) / (2 * len(errors))
    assert distillation.imitation_loss(student, teacher, boxes, 8) == pytest.approx(
        expected, rel=1e-5
    )


def test_output_loss_has_gradient_only_for_weighted_classes():
    torch.manual_seed(0)
    student, teacher = (
        CellPredictions(torch.randn(2, 6, 2), torch.randn(2, 6, 4, 16), None, None)
        for _ in range(2)
    )
    class_weights = torch.tensor([[1.0, 1], [0, 1]])
    assert distillation.output_loss(teacher, teacher, class_weights) == pytest.approx(0, abs=1e-6)
    student.class_logits.requires_grad_()
    distillation.output_loss(student, teacher, class_weights).backward()
    expected_signs = (student.class_logits - teacher.class_logits).sign() * class_weights[:, None]
    assert torch.equal(student.class_logits.grad.sign(), expected_signs)


def test_anchor_loss_is_relative_to_teacher_magnitude(feature_maps):
    assert distillation.anchor_loss(1.5 * feature_maps[1], feature_maps[1]) == pytest.approx(0.25)


def test_relation_loss_has_the_same_gradient_in_every_run_on_several_threads():
    student, teacher = torch.randn(2, 32, 512, generator=torch.Generator().manual_seed(0))
    gradients, thread_count = set(), torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        for _ in range(20):
            torch.manual_seed(0)
            loss = distillation.relation_loss(student.requires_grad_(), teacher)
            gradients.add(torch.autograd.grad(loss, student)[0].numpy().tobytes())
    finally:
        torch.set_num_threads(thread_count)
    assert len(gradients) == 1
