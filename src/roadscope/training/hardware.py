"""Device selection, mixed precision, and device-specific optimizations."""

import ctypes
import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from roadscope.errors import RoadscopeError

# Parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def choose_device(name: str | None = None) -> torch.device:
    """Return the device called `name`. The default is the accelerator, or else the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(name) if name else accelerator or torch.device("cpu")
    except RuntimeError:
        raise RoadscopeError(
            f"device must be a name such as cpu, cuda, cuda:1 or mps, got {name!r}."
        ) from None
    if device.type == "cuda" and "LOCAL_RANK" in os.environ:  # under torchrun
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.type not in ("cpu", accelerator and accelerator.type):
        raise RoadscopeError(
            f"device is {name!r}, but PyTorch finds no {device.type} device on this computer."
        )
    if device.type != "cpu" and (device.index or 0) >= torch.accelerator.device_count():
        raise RoadscopeError(
            f"device is {device}, but this computer has {torch.accelerator.device_count()} "
            f"{device.type} device(s), numbered from 0."
        )
    return device


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    compile: bool = False

    @property
    def dtype(self) -> torch.dtype:
        """The autocast dtype, which is float32 where a narrower type would be emulated."""
        if self.device.type == "cpu":
            return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
        if self.device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
        return torch.float16

    def autocast(self) -> torch.autocast:
        is_mixed = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_mixed else None, enabled=is_mixed)

    def compile_model(self, model: nn.Module) -> Callable[..., Any]:
        """Return the callable that runs `model`: compiled if `compile` is set, or else itself."""
        return torch.compile(model, dynamic=False) if self.compile else model

    def prepare_model(self, model: nn.Module) -> None:
        """Move `model` to the device in channels-last format, and select its fastest kernels."""
        model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if self.device.type == "cuda":
            torch.backends.cudnn.benchmark = True  # Every training batch has the same shape.
        if self.device.type == "cpu":
            for name, module in list(model.named_modules(remove_duplicate=False)):
                if type(module) is nn.Conv2d and module.groups > 1 and module.stride != (1, 1):
                    model.set_submodule(name, _Float32Conv2d(module))


class _Float32Conv2d(nn.Conv2d):
    """A convolution that runs outside autocast, and shares the parameters and hooks of `conv`.

    On a CPU, the gradient of a strided depthwise convolution is 40 times slower in bfloat16.
    """

    def __init__(self, conv: nn.Conv2d) -> None:
        self.__setstate__(conv.__getstate__())

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def configure_malloc(device: str | None = None) -> None:
    """Make glibc retain freed memory, if `device` (as for `choose_device`) is a CPU.

    By default glibc returns large blocks to the kernel, and every training step then page-faults
    them in again. The setting lasts for the life of the process, so only applications call this.
    """
    if choose_device(device).type == "cpu" and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
