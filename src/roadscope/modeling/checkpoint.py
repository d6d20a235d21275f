"""Checkpoints: safetensors files whose metadata holds the architecture and the model info."""

from pathlib import Path
from textwrap import shorten
from typing import NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import FORMAT_VERSION, METADATA_KEY, ModelInfo, parse_model_info
from roadscope.modeling.architecture import Architecture, build_architecture_codec
from roadscope.modeling.builder import TRAINING_ONLY_MODULE, build_network
from roadscope.modeling.vit.encoder import Encoder
from roadscope.modeling.vit.task_models import EncoderModel
from roadscope.utils.codec import report_schema_errors
from roadscope.utils.files import write_atomically

_ARCHITECTURE_KEY = "architecture"
_MAX_ERROR_LENGTH = 400


class Checkpoint(NamedTuple):
    model: nn.Module
    architecture: Architecture
    info: ModelInfo


def get_encoder(checkpoint: Checkpoint) -> Encoder:
    """Return the ViT encoder of `checkpoint`. Raise RoadscopeError if it holds a detector."""
    if not isinstance(checkpoint.model, EncoderModel):
        raise RoadscopeError(
            "The checkpoint must hold an encoder, a classifier or a segmenter, got a detector."
        )
    return checkpoint.model.encoder


def save_checkpoint(
    path: Path, model: nn.Module, architecture: Architecture, info: ModelInfo, half: bool = False
) -> None:
    """Write `model` to `path`, without its `TRAINING_ONLY_MODULE` submodule.

    With `half`, tensors of two or more dimensions are stored as float16. The others stay float32,
    because normalization statistics need its range.
    """
    tensors = {
        name: tensor.half() if half and tensor.ndim > 1 else tensor
        for name, tensor in model.state_dict().items()
        if not name.startswith(TRAINING_ONLY_MODULE)
    }
    codec = build_architecture_codec(FORMAT_VERSION)
    metadata = {
        METADATA_KEY: info.to_json(),
        _ARCHITECTURE_KEY: codec.encode_bytes(architecture).decode(),
    }
    write_safetensors(path, tensors, metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    """Rebuild the network that is stored at `path`, on the CPU and in evaluation mode."""
    tensors, metadata = read_safetensors(path)
    info = parse_model_info(metadata.get(METADATA_KEY), str(path))
    if _ARCHITECTURE_KEY not in metadata:
        raise RoadscopeError(f"{path} is damaged: missing metadata key {_ARCHITECTURE_KEY!r}.")
    with report_schema_errors(path):
        codec = build_architecture_codec(info.format_version)
        architecture = codec.decode_json(metadata[_ARCHITECTURE_KEY])
    model = build_network(architecture, info)
    load_weights(model, tensors, path)
    return Checkpoint(model.eval(), architecture, info)


def load_weights(module: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    """Load `tensors`, read from `path`, into `module`. Their keys and shapes must match."""
    try:
        module.load_state_dict(tensors)
    except RuntimeError as error:
        details = shorten(str(error), _MAX_ERROR_LENGTH)
        raise RoadscopeError(f"The weights in {path} do not match the network. {details}") from None


def write_safetensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Write `tensors`, which may be on any device, and `metadata` to `path` atomically."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        # safetensors' save_file would create a file that only its owner can read.
        temporary_path.write_bytes(save(cpu_tensors, metadata))


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata of the file at `path`."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
            return tensors, file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise RoadscopeError(f"{path} is not a readable checkpoint: {error}") from None
