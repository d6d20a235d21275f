"""Knowledge distillation from any roadscope detector to any other."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import ModelInfo
from roadscope.modeling.backbones import STRIDES
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.detector import Detector, DetectorOutput
from roadscope.training.data.collate import DenseBatch
from roadscope.training.distributed import batch_mean
from roadscope.training.hardware import Hardware
from roadscope.training.losses import distillation
from roadscope.training.losses.assigner import Assignment
from roadscope.training.recipe import Distillation

_MASK_OUTPUT_WEIGHT = 10  # relative to the box outputs


class _FeaturePair(NamedTuple):
    student: Tensor  # (B, C, H, W), projected to the teacher's channels
    teacher: Tensor  # (B, C, H, W)
    stride: int


class Teacher:
    """A frozen detector, and the distillation losses of a student against it.

    `adapters` project the student's channels to the teacher's, and are trained with the student.
    """

    def __init__(self, teacher: Checkpoint, student: Checkpoint, weights: Distillation) -> None:
        if not isinstance(teacher.model, Detector) or not isinstance(student.model, Detector):
            raise RoadscopeError(
                "teacher and its student must both be detectors, got the tasks "
                f"{teacher.info.task!r} and {student.info.task!r}."
            )
        if teacher.info.inputs != student.info.inputs:
            raise RoadscopeError(
                f"inputs must be {teacher.info.inputs!r}, as for the teacher, "
                f"got {student.info.inputs!r}."
            )
        self.model, self.weights = teacher.model.eval().requires_grad_(False), weights
        self._compiled_model: Callable[[Tensor], DetectorOutput] | None = None
        self._student_class_ids, self._teacher_class_ids = _match_class_ids(
            student.info, teacher.info
        )
        self.adapters = nn.ModuleDict()
        if weights.feature or weights.relation:
            channels = student.model.backbone.channels[1:], teacher.model.backbone.channels[1:]
            self.adapters["backbone"] = nn.ModuleList(map(_build_adapter, *channels, strict=True))
        channels = student.model.neck.channels, teacher.model.neck.channels
        if weights.imitation:
            self.adapters["neck"] = nn.ModuleList(map(_build_adapter, *channels, strict=True))
        if weights.anchor:
            self.adapters["anchor"] = nn.ModuleList(
                nn.Identity()
                if student_channels == teacher_channels
                else _build_adapter(student_channels, teacher_channels)
                for student_channels, teacher_channels in zip(*channels, strict=True)
            )

    def compute_losses(
        self,
        images: Tensor,
        student: DetectorOutput,
        assignment: Assignment,
        batch: DenseBatch,
        hardware: Hardware,
    ) -> dict[str, Tensor]:
        """Run the teacher on `images`, and return the weighted losses whose weight is not 0."""
        if self._compiled_model is None:
            hardware.prepare_model(self.model)
            self._compiled_model = hardware.compile_model(self.model)
        with torch.no_grad(), hardware.autocast():
            teacher = self._compiled_model(images)
        weights = self.weights
        losses: dict[str, Tensor] = {}
        if "backbone" in self.adapters:
            pairs = self._pair_features(
                "backbone", student.backbone_levels, teacher.backbone_levels, hardware
            )
            losses |= _compute_backbone_losses(pairs, batch)
        if weights.imitation:
            pairs = self._pair_features("neck", student.neck_levels, teacher.neck_levels, hardware)
            losses["imitation"] = _average_levels(
                [
                    distillation.imitation_loss(
                        pair.student, pair.teacher, batch.boxes, pair.stride
                    )
                    for pair in pairs
                ]
            )
        if weights.anchor:
            pairs = self._pair_features(
                "anchor", student.neck_levels, teacher.neck_levels, hardware
            )
            losses["anchor"] = _average_levels(
                [distillation.anchor_loss(pair.student, pair.teacher) for pair in pairs]
            )
        if weights.logit and len(self._student_class_ids) > 1:
            losses["logit"] = self._compute_logit_loss(student, teacher, assignment)
        if weights.outputs:
            losses["outputs"] = self._compute_output_loss(student, teacher, batch)
        return {
            name: weight * losses[name] for name, weight in weights if weight and name in losses
        }

    def _pair_features(
        self,
        adapter_name: str,
        student_levels: list[Tensor],
        teacher_levels: list[Tensor],
        hardware: Hardware,
    ) -> list[_FeaturePair]:
        adapters = self.adapters[adapter_name].children()
        levels = zip(adapters, student_levels, teacher_levels, STRIDES[1:], strict=True)
        with hardware.autocast():
            return [
                _FeaturePair(adapter(student).float(), teacher.float(), stride)
                for adapter, student, teacher, stride in levels
            ]

    def _compute_logit_loss(
        self, student: DetectorOutput, teacher: DetectorOutput, assignment: Assignment
    ) -> Tensor:
        """Return the logit loss on the positive cells whose class both models have."""
        shared_ids = assignment.class_ids.new_tensor(self._student_class_ids)
        is_target = assignment.class_ids[..., None] == shared_ids
        cell_mask = assignment.is_positive & is_target.any(-1)
        return distillation.decoupled_logit_loss(
            student.cells.class_logits[cell_mask][:, self._student_class_ids],
            teacher.cells.class_logits[cell_mask][:, self._teacher_class_ids],
            is_target[cell_mask].int().argmax(1),
            self.weights.temperature,
            self.weights.non_target,
        )

    def _compute_output_loss(
        self, student: DetectorOutput, teacher: DetectorOutput, batch: DenseBatch
    ) -> Tensor:
        """Return the output loss on replay images and on each image's unlabeled classes.

        The other box classes have the weight `trust`.
        """
        class_weights = torch.maximum(batch.is_replay[:, None], 1 - batch.labeled_classes)
        class_weights = class_weights[:, self._student_class_ids].clamp(min=self.weights.trust)
        student_cells, teacher_cells = (
            output.cells._replace(class_logits=output.cells.class_logits[..., class_ids])
            for output, class_ids in (
                (student, self._student_class_ids),
                (teacher, self._teacher_class_ids),
            )
        )
        if self._student_class_ids:
            loss = distillation.output_loss(student_cells, teacher_cells, class_weights)
        else:
            loss = 0 * class_weights.sum()
        if student.mask_logits is None or teacher.mask_logits is None:
            return loss
        is_unlabeled = batch.labeled_classes.new_ones(student.mask_logits.shape[:2])
        is_unlabeled[batch.mask_indices] -= batch.labeled_mask_classes
        divergence = distillation.binary_kl_loss(
            student.mask_logits.float(), teacher.mask_logits.float()
        )
        return loss + _MASK_OUTPUT_WEIGHT * batch_mean(divergence.mean((2, 3)) * is_unlabeled)


def _compute_backbone_losses(pairs: list[_FeaturePair], batch: DenseBatch) -> dict[str, Tensor]:
    is_valid, feature_losses, relation_losses = batch.class_ids >= 0, [], []
    for student, teacher, stride in pairs:
        feature_losses.append(
            distillation.masked_feature_loss(student, teacher, batch.boxes, stride)
        )
        instance_features = (
            distillation.pool_instance_features(features, batch.boxes, is_valid, stride)
            for features in (student, teacher)
        )
        relation_losses.append(distillation.relation_loss(*instance_features))
    return {
        "feature": torch.stack(feature_losses).sum(),
        "relation": _average_levels(relation_losses),
    }


def _average_levels(level_losses: list[Tensor]) -> Tensor:
    return torch.stack(level_losses).mean()


def _build_adapter(student_channels: int, teacher_channels: int) -> nn.Module:
    """Return a 1×1 convolution, initialized to the identity if the channel counts are equal."""
    adapter = nn.Conv2d(student_channels, teacher_channels, 1)
    if student_channels == teacher_channels:
        nn.init.dirac_(adapter.weight)
        nn.init.zeros_(adapter.get_parameter("bias"))
    return adapter


def _match_class_ids(student: ModelInfo, teacher: ModelInfo) -> tuple[list[int], list[int]]:
    """Return the student's ids and the teacher's ids of the classes that both have."""
    names = [name for name in student.classes if name in teacher.classes]
    return [*map(student.classes.index, names)], [*map(teacher.classes.index, names)]
