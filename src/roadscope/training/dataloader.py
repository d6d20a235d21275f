"""Batch loading, in worker processes when an accelerator leaves CPU cores idle."""

import os
import sys
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from roadscope.errors import RoadscopeError
from roadscope.training.tasks.base import Task

_MAX_WORKERS = 16


def choose_worker_count(device: torch.device) -> int:
    """Return the number of loader processes: 0 when training on the CPU or unable to fork.

    Workers must be forked, so that they share the image cache.
    """
    can_fork = sys.platform == "linux" and "ray" not in sys.modules  # Ray crashes in a fork.
    if device.type == "cpu" or not can_fork:
        return 0
    cores_per_rank = (os.process_cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(max(cores_per_rank - 1, 1), _MAX_WORKERS)


def iterate_batches(
    task: Task, first_step: int, compute_progress: Callable[[int], float], device: torch.device
) -> Iterator[Any]:
    """Yield the batch of each step from `first_step` on, moved to `device`.

    `compute_progress` maps a step to the fraction of the budget that is spent. The batches do not
    depend on the number of workers.
    """
    if worker_count := choose_worker_count(device):
        task.preload_images()
        cv2.setNumThreads(0)  # OpenCV's threads would not survive the fork.
    data_loader = DataLoader(
        _BatchDataset(task),
        batch_size=None,
        sampler=((step, compute_progress(step)) for step in count(first_step)),
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
        pin_memory=device.type == "cuda",
    )
    for batch in data_loader:
        if isinstance(batch, RoadscopeError):
            raise batch
        yield batch._make(tensor.to(device, non_blocking=tensor.is_pinned()) for tensor in batch)


class _BatchDataset(Dataset[Any]):
    """Maps a `(step, progress)` index to that step's batch."""

    def __init__(self, task: Task) -> None:
        self._task = task

    def __getitem__(self, index: tuple[int, float]) -> Any:
        try:
            return self._task.build_batch(*index)
        except RoadscopeError as error:
            # If a worker raised it, DataLoader would replace its message with a traceback.
            return error
