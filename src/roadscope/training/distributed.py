"""Data-parallel training under `torchrun`, in which all ranks together take a single-process step.

Each rank loads one shard of the batch. Sums over the batch go through `all_reduce_sum`, so every
rank computes the loss of the full batch, and the gradients are then averaged. With a single
process, no function here communicates.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.distributed.functional_collectives import all_reduce, wait_tensor
from torch.nn.functional import one_hot, pad

_COLLECTIVE_TIMEOUT = timedelta(hours=2)  # The other ranks wait while rank 0 validates.
_DEFAULT_BATCH_NORM_MOMENTUM = 0.1


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which alone validates and writes files.

    The result is valid outside the process group too.
    """
    return int(os.environ.get("RANK", 0)) == 0


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group of `torchrun` within the context, unless one is already active."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, timeout=_COLLECTIVE_TIMEOUT)
    try:
        yield
    finally:
        dist.destroy_process_group()


@contextmanager
def main_process_first() -> Iterator[None]:
    """Run the block on rank 0 before the other ranks, which may then read what it wrote."""
    if not is_main_process():
        dist.barrier()
    yield
    if is_main_process() and get_world_size() > 1:
        dist.barrier()


def shard_for_rank[T](items: Sequence[T]) -> Sequence[T]:
    """Return this rank's contiguous slice of `items`."""
    rank, world_size = get_rank(), get_world_size()
    return items[len(items) * rank // world_size : len(items) * (rank + 1) // world_size]


def broadcast_object[T](value: T) -> T:
    """Return rank 0's `value` on every rank. All ranks must call this function."""
    buffer = [value]
    if get_world_size() > 1:
        dist.broadcast_object_list(buffer, src=0)
    return buffer[0]


def all_reduce_sum(values: Tensor) -> Tensor:
    """Return the differentiable sum of `values` over the ranks, all of which must call it."""
    if get_world_size() == 1:
        return values
    group = dist.group.WORLD
    assert group is not None
    return wait_tensor(all_reduce(values.contiguous(), "sum", group))


def batch_mean(values: Tensor) -> Tensor:
    """Return the mean of the elements of `values` on all ranks, or 0 if there are none."""
    total, count = all_reduce_sum(torch.stack([values.sum(), values.new_tensor(values.numel())]))
    return total / count.detach().clamp(min=1)


def all_gather_rows(rows: Tensor) -> Tensor:
    """Concatenate the `rows` (K, C) of all ranks in rank order, differentiably. K may vary."""
    rank, world_size = get_rank(), get_world_size()
    if world_size == 1:
        return rows
    rank_indicator = one_hot(torch.tensor(rank, device=rows.device), world_size)
    row_counts = all_reduce_sum(len(rows) * rank_indicator).tolist()
    return all_reduce_sum(pad(rows, (0, 0, sum(row_counts[:rank]), sum(row_counts[rank + 1 :]))))


def average_gradients(model: nn.Module) -> None:
    """Replace each gradient of `model` with its mean over the ranks."""
    if (world_size := get_world_size()) == 1:
        return
    gradients = [parameter.grad for parameter in model.parameters() if parameter.grad is not None]
    means = all_reduce_sum(torch.cat([gradient.flatten() for gradient in gradients])) / world_size
    sizes = [gradient.numel() for gradient in gradients]
    for gradient, mean in zip(gradients, means.split(sizes), strict=True):
        gradient.copy_(mean.view(gradient.shape))


def convert_sync_batchnorm(model: nn.Module) -> None:
    """Replace the batch norms of `model` with ones that compute statistics over all ranks.

    `nn.SyncBatchNorm` is not used because it does not run on a CPU.
    """
    if get_world_size() == 1:
        return
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if type(module) is nn.BatchNorm2d:
            model.set_submodule(name, _SyncBatchNorm2d(module))
        elif isinstance(module, BatchNormAct2d):
            model.set_submodule(name, _SyncBatchNormAct2d(module))


class _SyncBatchNorm2d(nn.BatchNorm2d):
    """A synchronized batch norm that shares the parameters, buffers and hooks of `batch_norm`."""

    def __init__(self, batch_norm: nn.BatchNorm2d) -> None:
        self.__setstate__(batch_norm.__getstate__())

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        assert self.running_mean is not None
        assert self.running_var is not None
        features = input.float()
        local_variance, local_mean = (
            statistic.double() for statistic in torch.var_mean(features, (0, 2, 3), correction=0)
        )
        local_moments = torch.stack(
            [torch.ones_like(local_mean), local_mean, local_variance + local_mean**2]
        )
        local_count = features.numel() / len(local_mean)
        count, total, square_total = all_reduce_sum(local_moments * local_count)
        mean = (total / count).float()
        variance = (square_total / count - (total / count) ** 2).float()
        with torch.no_grad():
            momentum = self.momentum or _DEFAULT_BATCH_NORM_MOMENTUM
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * (count / (count - 1)).float(), momentum)
        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return torch.addcmul(shift[:, None, None], features, scale[:, None, None]).to(input.dtype)


class _SyncBatchNormAct2d(_SyncBatchNorm2d):
    """The synchronized form of timm's `BatchNormAct2d`."""

    drop: nn.Module
    act: nn.Module

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(input)))
