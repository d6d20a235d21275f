"""The optimizer, the learning rate schedule, and the exponential moving average of the weights."""

import math

import torch
from timm.utils.model_ema import ModelEmaV3
from torch import Tensor, nn

from roadscope.training.muon import Muon
from roadscope.training.recipe import Recipe

_LINEAR_DECAY_START = 0.3  # a fraction of the budget
_WARMUP_START_FACTOR = 0.05
_MAX_EMA_DECAY = 0.999
_EMA_WARMUP_STEPS = 20


def build_optimizer(model: nn.Module, recipe: Recipe, dtype: torch.dtype) -> torch.optim.Optimizer:
    """Return the recipe's optimizer. Each parameter group holds its peak rate as `peak_lr`."""
    grouped_parameters: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            key = name.startswith("backbone."), parameter.ndim > 1
            grouped_parameters.setdefault(key, []).append(parameter)
    param_groups = [
        {
            "params": parameters,
            "peak_lr": recipe.learning_rate * (recipe.backbone_rate_factor if in_backbone else 1),
            "weight_decay": recipe.weight_decay if is_matrix else 0.0,
        }
        for (in_backbone, is_matrix), parameters in grouped_parameters.items()
    ]
    if recipe.optimizer == "muon":
        return Muon(param_groups, recipe.momentum, dtype)
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(param_groups, momentum=recipe.momentum, nesterov=recipe.momentum > 0)
    return torch.optim.AdamW(param_groups, betas=(recipe.momentum, 0.99), foreach=True)


def compute_lr_factor(progress: float, recipe: Recipe) -> float:
    """Return the learning rate, relative to its peak, when `progress` of the budget is spent."""
    warmup_factor = 1.0
    if recipe.warm_up:
        ramp = (1 - _WARMUP_START_FACTOR) * progress / recipe.warm_up
        warmup_factor = _WARMUP_START_FACTOR + ramp
    decay_factor = {
        "linear": (1 - progress) / (1 - _LINEAR_DECAY_START),
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
        "constant": 1,
    }[recipe.schedule]
    return min(warmup_factor, 1.0, recipe.final_rate + (1 - recipe.final_rate) * decay_factor)


class ModelEma(ModelEmaV3):
    """An EMA of `model` whose window is about the last 5% of the steps taken, up to 1000 steps."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__(model, decay=_MAX_EMA_DECAY)
        self.module.requires_grad_(False)
        self._ema_tensors = _list_float_tensors(self.module)
        self._model_tensors = _list_float_tensors(model)

    def get_decay(self, step: int | None = None) -> float:
        return self.decay if step is None else min(self.decay, step / (step + _EMA_WARMUP_STEPS))

    def apply_update_(self, model: nn.Module, decay: float) -> None:
        """Average the floating-point tensors of `model`, which must be the constructor's.

        timm's method builds two state dicts per step. It also copies the integer buffers, which
        would change `num_batches_tracked` in the saved weights.
        """
        torch._foreach_lerp_(self._ema_tensors, self._model_tensors, 1 - decay)


def _list_float_tensors(model: nn.Module) -> list[Tensor]:
    return [tensor for tensor in model.state_dict().values() if tensor.is_floating_point()]
