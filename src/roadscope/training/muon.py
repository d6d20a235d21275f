"""Muon (Jordan et al., 2024): SGD with momentum, whose matrix updates are orthogonalized."""

from collections import defaultdict
from typing import Any

import timm.optim
import torch
from torch import Tensor

# Cesista's coefficients for five steps of Newton-Schulz iteration.
_NEWTON_SCHULZ_COEFFICIENTS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)
_ADAMW_RMS = 0.2  # With updates of this RMS, AdamW's learning rates apply unchanged.
_MIN_MATRIX_SIZE = 4
_MAX_ASPECT_RATIO = 128


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return `matrices` (B, m, n) with the same singular vectors and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT.contiguous()).mT
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for linear, cubic, quintic in _NEWTON_SCHULZ_COEFFICIENTS:
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=linear)
    return matrices


class Muon(timm.optim.Muon):
    """timm's Muon, with matrices of one shape batched, in a dtype that the device supports.

    timm always uses bfloat16, which is 20 times slower than float32 on a CPU that emulates it.
    """

    def __init__(
        self, param_groups: list[dict[str, Any]], momentum: float, dtype: torch.dtype
    ) -> None:
        super().__init__(param_groups, momentum=momentum, nesterov=True, betas=(0.9, 0.99))
        self._dtype = dtype if dtype == torch.bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            parameters_by_shape = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None and _is_matrix(parameter):
                    parameters_by_shape[parameter.shape].append(parameter)
            for parameters in parameters_by_shape.values():
                self._update_matrices(
                    parameters, group["lr"], group["momentum"], group["weight_decay"]
                )
        return super().step(closure)  # AdamW updates the parameters that still have a gradient.

    def _update_matrices(
        self, parameters: list[Any], lr: float, momentum: float, weight_decay: float
    ) -> None:
        # With channels-last weights, this axis order needs no copy.
        shape = parameters[0].movedim(1, -1).shape
        updates = parameters[0].new_empty((len(parameters), *shape), dtype=self._dtype)
        for parameter, update in zip(parameters, updates, strict=True):
            state = self.state[parameter]
            if "momentum_buffer" not in state:
                state["momentum_buffer"] = torch.zeros_like(parameter)
            momentum_buffer = state["momentum_buffer"].lerp_(parameter.grad, 1 - momentum)
            update.copy_(parameter.grad.lerp_(momentum_buffer, momentum).movedim(1, -1))
            parameter.grad = None
        matrices = orthogonalize_matrices(updates.flatten(2))
        step_size = lr * _ADAMW_RMS * max(matrices.shape[1:]) ** 0.5
        for parameter, matrix in zip(parameters, matrices, strict=True):
            parameter.mul_(1 - lr * weight_decay).add_(
                matrix.reshape(shape).movedim(-1, 1), alpha=-step_size
            )


def _is_matrix(parameter: Tensor) -> bool:
    """Return False for vectors, depthwise kernels, embeddings and very thin layers."""
    min_size, max_size = sorted(
        (len(parameter), parameter[0].numel()) if parameter.ndim > 1 else (1, 1)
    )
    return (
        min_size >= _MIN_MATRIX_SIZE
        and max_size <= _MAX_ASPECT_RATIO * min_size
        and parameter.shape[1] > 1
    )
