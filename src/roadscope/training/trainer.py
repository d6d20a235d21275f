"""The training loop. A `Task` supplies the batches, the losses and the validation metrics."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import nn

from roadscope.errors import RoadscopeError
from roadscope.training import distributed
from roadscope.training.dataloader import iterate_batches
from roadscope.training.freezing import freeze_by_name
from roadscope.training.hardware import Hardware
from roadscope.training.history import write_history
from roadscope.training.optimizer import ModelEma, build_optimizer, compute_lr_factor
from roadscope.training.recipe import Recipe
from roadscope.training.state import TrainingProgress, TrainingState
from roadscope.training.tasks.base import Task
from roadscope.utils.progress import Reporter

STATE_FILE = "resume.safetensors"
SAVE_INTERVAL_S = 60.0
_MAX_GRADIENT_NORM = 10.0
# The first step also fills the image cache and compiles the network. Counting all of that toward
# a budget in minutes would skip the learning rate's warmup.
_MAX_FIRST_STEP_S = 5.0


class Trainer:
    """Trains `task.model`, resuming from the state file in `run_directory` if there is one."""

    def __init__(
        self,
        task: Task,
        recipe: Recipe,
        run_directory: Path,
        hardware: Hardware,
        reporter: Reporter,
    ) -> None:
        self.task, self.recipe, self.run_directory = task, recipe, run_directory
        self.hardware, self.reporter = hardware, reporter
        self.steps_per_epoch = math.ceil(task.images_per_epoch / recipe.batch_size)
        freeze_by_name(task.model, recipe.freeze)
        hardware.prepare_model(task.model)
        self.ema = ModelEma(task.model)
        distributed.convert_sync_batchnorm(task.model)
        scaler = torch.amp.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)
        optimizer = build_optimizer(task.model, recipe, hardware.dtype)
        self.state = TrainingState(task.model, self.ema.module, optimizer, scaler)
        if (run_directory / STATE_FILE).exists():
            self.state.read_file(run_directory / STATE_FILE)
            progress = self.progress
            status = "is finished" if progress.is_finished else f"resumes at step {progress.step}"
            reporter.log_message(f"The run in {run_directory} {status}.")
        self.compiled_model = hardware.compile_model(task.model)

    @property
    def progress(self) -> TrainingProgress:
        return self.state.progress

    @property
    def epoch(self) -> float:
        """The number of epochs completed, with its fractional part."""
        return self.progress.step / self.steps_per_epoch

    def compute_budget_fraction(self, step: int) -> float:
        """Return the fraction of the budget spent at `step`: the larger, if there are two."""
        epoch_fraction = step / self.steps_per_epoch / (self.recipe.epochs or math.inf)
        time_fraction = self.progress.elapsed_s / 60 / (self.recipe.minutes or math.inf)
        return min(1, max(epoch_fraction, time_fraction))

    def train_model(self) -> list[dict[str, float]]:
        """Train until the budget is spent or the score stops improving, and return the history."""
        progress = self.progress
        start_time_s, last_save_s = time.monotonic() - progress.elapsed_s, progress.elapsed_s
        validation_interval = self.steps_per_epoch * self.recipe.validate_every
        with self.reporter.track_progress("Training", total=1) as progress_bar:
            for batch_index, batch in enumerate(self._iterate_batches()):
                try:
                    loss = self._train_step(batch)
                except torch.OutOfMemoryError:
                    raise RoadscopeError(
                        "The GPU ran out of memory: lower batch_size (--batch-size), which is "
                        f"{self.recipe.batch_size}."
                    ) from None
                if batch_index == 0:
                    capped_start_s = time.monotonic() - last_save_s - _MAX_FIRST_STEP_S
                    start_time_s = max(start_time_s, capped_start_s)
                progress.elapsed_s = distributed.broadcast_object(time.monotonic() - start_time_s)
                fraction = self.compute_budget_fraction(progress.step)
                progress_bar.update_progress(fraction, f"epoch {self.epoch:.1f}, loss {loss:.2f}")
                progress.is_finished = fraction >= 1
                should_validate = progress.is_finished or progress.step % validation_interval == 0
                if should_validate:
                    self._run_validation()
                    self._apply_early_stopping()
                if should_validate or progress.elapsed_s - last_save_s >= SAVE_INTERVAL_S:
                    if distributed.is_main_process():
                        self.state.write_file(self.run_directory / STATE_FILE)
                    last_save_s = progress.elapsed_s
        return progress.history

    def _iterate_batches(self) -> Iterator[Any]:
        if self.progress.is_finished:
            return
        for batch in iterate_batches(
            self.task, self.progress.step, self.compute_budget_fraction, self.hardware.device
        ):
            yield batch
            if self.progress.is_finished:
                return

    def _train_step(self, batch: Any) -> float:
        """Take one optimizer step on `batch`, and return the total loss."""
        progress, optimizer, scaler = self.progress, self.state.optimizer, self.state.scaler
        torch.manual_seed(hash((self.recipe.seed, progress.step)))
        lr_factor = compute_lr_factor(self.compute_budget_fraction(progress.step), self.recipe)
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * lr_factor
        loss_dict = self.task.compute_losses(self.compiled_model, batch, self.hardware)
        losses = torch.stack(list(loss_dict.values()))
        # `tolist` synchronizes with the device. Doing so before the backward pass lets the host
        # queue the optimizer's kernels while the device computes the gradients.
        loss_values = losses.tolist()
        if not math.isfinite(sum(loss_values)):
            raise RoadscopeError(
                f"The loss diverged at step {progress.step}: lower learning_rate, which is "
                f"{self.recipe.learning_rate:g}."
            )
        scaler.scale(losses.sum()).backward()
        distributed.average_gradients(self.task.model)
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(self.task.model.parameters(), _MAX_GRADIENT_NORM)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        progress.step += 1
        self.ema.update(self.task.model, progress.step)
        for name, value in zip(loss_dict, loss_values, strict=True):
            progress.loss_sums[name] = progress.loss_sums.get(name, 0) + value
        return sum(loss_values)

    def _run_validation(self) -> None:
        """Append a row to the history, and save the averaged model if that row is the best."""
        progress, history = self.progress, self.progress.history
        step_count = progress.step - (history[-1]["step"] if history else 0)
        metrics = distributed.broadcast_object(
            self.task.validate_model(self.ema.module) if distributed.is_main_process() else {}
        )
        row = {"step": progress.step, "epoch": self.epoch, "minutes": progress.elapsed_s / 60}
        row |= {f"loss/{name}": total / step_count for name, total in progress.loss_sums.items()}
        history.append(row | metrics)
        progress.loss_sums = {}
        best_row = max(history, key=lambda row: (row.get("score", 0), row["step"]))
        if distributed.is_main_process():
            if best_row is history[-1]:
                self.task.save_result(self.ema.module, self.run_directory / self.task.result_file)
            write_history(history, self.run_directory)
        summary = ", ".join(f"{name} {value:.3f}" for name, value in metrics.items())
        self.reporter.log_message(f"Epoch {self.epoch:.4g}: {summary}")

    def _apply_early_stopping(self) -> None:
        """Finish after `recipe.patience` epochs with no higher score, if the task has a score."""
        progress = self.progress
        best_epoch = max(progress.history, key=lambda row: row.get("score", row["step"]))["epoch"]
        if self.epoch - best_epoch >= self.recipe.patience and not progress.is_finished:
            self.reporter.log_message(f"Stopping early: no gain since epoch {best_epoch:.4g}.")
            progress.is_finished = True
