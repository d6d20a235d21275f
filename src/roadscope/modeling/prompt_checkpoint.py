"""The file that `adapt` writes: a prompt generator's weights, and the hash of its encoder."""

import hashlib
from pathlib import Path
from typing import Any

from roadscope.errors import RoadscopeError
from roadscope.modeling.builder import build_network
from roadscope.modeling.checkpoint import (
    Checkpoint,
    get_encoder,
    load_checkpoint,
    load_weights,
    read_safetensors,
    write_safetensors,
)
from roadscope.modeling.vit.encoder import Encoder
from roadscope.utils.codec import STRING, VERSION_FIELD, Field, VersionedCodec, define_dict

FORMAT_VERSION = 1
_METADATA_KEY = "prompts"
_METADATA_CODEC = VersionedCodec[dict[str, Any]](
    "prompts",
    FORMAT_VERSION,
    lambda _: define_dict([VERSION_FIELD, Field("encoder_sha256", STRING)]),
)


def add_prompt_generator(checkpoint: Checkpoint) -> Checkpoint:
    """Return a copy of `checkpoint` with a prompt generator, which is new unless it has one."""
    get_encoder(checkpoint)  # raises for a detector
    architecture = checkpoint.architecture.replace_encoder_config(prompts=True)
    model = build_network(architecture, checkpoint.info)
    model.load_state_dict(checkpoint.model.state_dict(), strict=False)
    return Checkpoint(model.eval(), architecture, checkpoint.info)


def save_prompts(path: Path, encoder: Encoder) -> None:
    """Write the prompt generator of `encoder` to `path`, with the hash of the other weights."""
    assert encoder.prompts
    header = {"format_version": FORMAT_VERSION, "encoder_sha256": _compute_encoder_hash(encoder)}
    metadata = {_METADATA_KEY: _METADATA_CODEC.encode_json(header)}
    write_safetensors(path, encoder.prompts.state_dict(), metadata)


def load_checkpoint_with_prompts(path: Path, prompts_path: Path | None) -> Checkpoint:
    """Load the checkpoint at `path` and, unless `prompts_path` is None, the prompts made for it."""
    if prompts_path is None:
        return load_checkpoint(path)
    tensors, metadata = read_safetensors(prompts_path)
    if _METADATA_KEY not in metadata:
        raise RoadscopeError(
            f"{prompts_path} holds no prompts. prompts must be a file that `roadscope adapt` wrote."
        )
    header = _METADATA_CODEC.decode_file(metadata[_METADATA_KEY], prompts_path)
    checkpoint = add_prompt_generator(load_checkpoint(path))
    encoder = get_encoder(checkpoint)
    if header["encoder_sha256"] != _compute_encoder_hash(encoder):
        raise RoadscopeError(
            f"The prompts in {prompts_path} were made for other weights than those in {path}. "
            "Run `roadscope adapt` on that checkpoint."
        )
    assert encoder.prompts
    load_weights(encoder.prompts, tensors, prompts_path)
    return checkpoint


def _compute_encoder_hash(encoder: Encoder) -> str:
    """Return the SHA-256 hex digest of the weights of `encoder`, without its prompt generator."""
    digest = hashlib.sha256()
    for name, weights in encoder.state_dict().items():
        if not name.startswith("prompts"):
            # Weight averaging turns -0.0 into 0.0. Adding 0 does too, so the hash is unaffected.
            digest.update((weights.cpu() + 0).contiguous().numpy().tobytes())
    return digest.hexdigest()
