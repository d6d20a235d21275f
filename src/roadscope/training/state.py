"""The state from which an interrupted run resumes, stored as one safetensors file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from pydantic_core import core_schema as cs
from torch import Tensor, nn

from roadscope.errors import RoadscopeError
from roadscope.modeling.checkpoint import load_weights, read_safetensors, write_safetensors
from roadscope.utils.codec import (
    ANY,
    BOOL,
    FLOAT,
    INT,
    STRING,
    VERSION_FIELD,
    Field,
    VersionedCodec,
    define_dataclass,
    define_dict,
)

STATE_VERSION = 1


@dataclass
class TrainingProgress:
    """The counters and the validation history of a run."""

    step: int = 0
    elapsed_s: float = 0.0
    is_finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)  # a row per validation
    loss_sums: dict[str, float] = field(default_factory=dict)  # since the last validation


_NUMBERS_BY_NAME = cs.dict_schema(STRING, cs.union_schema([INT, FLOAT]))
_PROGRESS_SCHEMA = define_dataclass(
    TrainingProgress,
    [
        Field("step", INT),
        Field("seconds", FLOAT, renamed_to="elapsed_s"),
        Field("finished", BOOL, renamed_to="is_finished"),
        Field("history", cs.list_schema(_NUMBERS_BY_NAME)),
        Field("loss_sums", _NUMBERS_BY_NAME),
    ],
)
_METADATA_SCHEMA = define_dict(
    [
        VERSION_FIELD,
        Field("position", _PROGRESS_SCHEMA),
        Field("scaler", _NUMBERS_BY_NAME),  # GradScaler's state dict
        Field("numbers", cs.dict_schema(STRING, ANY)),  # the optimizer's non-tensor state
    ]
)
_CODEC = VersionedCodec[dict[str, Any]]("training state", STATE_VERSION, lambda _: _METADATA_SCHEMA)


@dataclass
class TrainingState:
    model: nn.Module
    ema_model: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    progress: TrainingProgress = field(default_factory=TrainingProgress)

    def write_file(self, path: Path) -> None:
        tensors: dict[str, Tensor] = {}
        scalars: dict[str, Any] = {}
        for prefix, module in (("model", self.model), ("average", self.ema_model)):
            tensors |= {f"{prefix}/{name}": value for name, value in module.state_dict().items()}
        for index, parameter_state in self.optimizer.state_dict()["state"].items():
            for name, value in parameter_state.items():
                destination = tensors if torch.is_tensor(value) else scalars
                destination[f"optimizer/{index}/{name}"] = value
        metadata = {
            "format_version": STATE_VERSION,
            "position": self.progress,
            "scaler": self.scaler.state_dict(),
            "numbers": scalars,
        }
        write_safetensors(path, tensors, {"state": _CODEC.encode_json(metadata)})

    def read_file(self, path: Path) -> None:
        """Restore the models, optimizer, scaler and progress in place from the file at `path`."""
        tensors, header = read_safetensors(path)
        if "state" not in header:
            raise RoadscopeError(f"{path} is damaged: missing metadata key 'state'.")
        metadata = _CODEC.decode_file(header["state"], path)
        entries = tensors | metadata["numbers"]
        load_weights(self.model, _select_by_prefix(entries, "model/"), path)
        load_weights(self.ema_model, _select_by_prefix(entries, "average/"), path)
        self._restore_optimizer(_select_by_prefix(entries, "optimizer/"))
        if metadata["scaler"]:
            self.scaler.load_state_dict(metadata["scaler"])
        self.progress = metadata["position"]

    def _restore_optimizer(self, entries: dict[str, Any]) -> None:
        """Load the optimizer's state from `entries`, whose keys are `<parameter index>/<name>`."""
        parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        state: dict[int, dict[str, Any]] = {}
        for key, value in entries.items():
            index, name = key.split("/")
            parameter = parameters[int(index)]
            if torch.is_tensor(value) and value.shape == parameter.shape:
                value = torch.empty_like(parameter).copy_(value)  # restores channels-last
            state.setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})


def _select_by_prefix(entries: dict[str, Any], prefix: str) -> dict[str, Any]:
    """Return the entries whose keys start with `prefix`, with that prefix removed."""
    return {
        key.removeprefix(prefix): value for key, value in entries.items() if key.startswith(prefix)
    }
