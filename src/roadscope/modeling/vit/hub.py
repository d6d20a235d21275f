"""Loading of pretrained ViT and DINOv2 weights in the Hugging Face Transformers layout."""

import math
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.layers import resample_patch_embed
from torch import Tensor
from torch.nn.functional import interpolate

from roadscope.errors import RoadscopeError
from roadscope.modeling.vit.encoder import Encoder
from roadscope.modeling.vit.saliency import PATCH_SIZE

type _StateDict = dict[str, Tensor]

_WEIGHTS_FILE = "model.safetensors"
# Each submodule of a timm block, with its names in Transformers' ViT and DINOv2.
_HUB_MODULE_NAMES = {
    "norm1": ("layernorm_before", "norm1"),
    "attn.proj": ("attention.output.dense", "attention.output.dense"),
    "norm2": ("layernorm_after", "norm2"),
    "mlp.fc1": ("intermediate.dense", "mlp.fc1"),
    "mlp.fc2": ("output.dense", "mlp.fc2"),
}


def load_hub_weights(encoder: Encoder, name: str) -> None:
    """Load the model `name` into `encoder`. It is a Hub model id, or a directory with a copy."""
    try:
        local_path = Path(name, _WEIGHTS_FILE)
        path = local_path if local_path.is_file() else hf_hub_download(name, _WEIGHTS_FILE)
        hub_weights = load_file(path)
        weights = _convert_embedding_weights(hub_weights, encoder.positions.shape[-1])
        for block_index in range(len(encoder.blocks)):
            weights |= _convert_block_weights(hub_weights, block_index)
        encoder.load_state_dict(encoder.state_dict() | weights)
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise RoadscopeError(f"The weights of {name!r} could not be loaded: {error}") from None


def _convert_embedding_weights(hub_weights: _StateDict, grid_size: int) -> _StateDict:
    """Return the embeddings and the final norm, with positions (1, width, grid_size, grid_size).

    DINOv2's 14×14 patch kernel is resampled to 16×16 (Beyer et al., FlexiViT, 2023).
    """
    positions = hub_weights["embeddings.position_embeddings"][0]  # (1 + P, width)
    hub_grid_size = math.isqrt(len(positions) - 1)
    position_map = positions[1:].T.reshape(1, -1, hub_grid_size, hub_grid_size)
    patch_kernel = hub_weights["embeddings.patch_embeddings.projection.weight"]
    return {
        "patches.weight": resample_patch_embed(patch_kernel, [PATCH_SIZE, PATCH_SIZE]),
        "patches.bias": hub_weights["embeddings.patch_embeddings.projection.bias"],
        "class_token": hub_weights["embeddings.cls_token"].flatten() + positions[0],
        "positions": interpolate(position_map, (grid_size, grid_size), mode="bicubic"),
        "norm.weight": hub_weights["layernorm.weight"],
        "norm.bias": hub_weights["layernorm.bias"],
    }


def _convert_block_weights(hub_weights: _StateDict, block_index: int) -> _StateDict:
    """Return the weights of block `block_index` under their keys in `Encoder`."""
    prefix, weights = f"encoder.layer.{block_index}.", {}
    hub_block = {
        key.removeprefix(prefix): tensor
        for key, tensor in hub_weights.items()
        if key.startswith(prefix)
    }
    for suffix in ("weight", "bias"):
        weights[f"attn.qkv.{suffix}"] = torch.cat(
            [hub_block[f"attention.attention.{n}.{suffix}"] for n in ("query", "key", "value")]
        )
        for timm_name, hub_names in _HUB_MODULE_NAMES.items():
            vit_key, dinov2_key = (f"{name}.{suffix}" for name in hub_names)
            hub_key = vit_key if vit_key in hub_block else dinov2_key
            weights[f"{timm_name}.{suffix}"] = hub_block[hub_key]
    for index in (1, 2):
        if (hub_key := f"layer_scale{index}.lambda1") in hub_block:
            weights[f"ls{index}.gamma"] = hub_block[hub_key]
    return {f"blocks.{block_index}.{name}": tensor for name, tensor in weights.items()}
