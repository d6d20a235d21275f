"""Compatibility with the checkpoints, prompts and preset layouts of released versions."""

import json

import pytest
import torch
from safetensors.torch import load_file

from roadscope import RoadscopeError
from roadscope.inference.metadata import ModelInfo, parse_model_info
from roadscope.modeling.architecture import build_architecture_codec
from roadscope.modeling.builder import build_network
from roadscope.modeling.checkpoint import load_checkpoint, save_checkpoint
from roadscope.modeling.presets import PRESETS
from roadscope.modeling.prompt_checkpoint import load_checkpoint_with_prompts, save_prompts

from helpers.paths import RELEASED_DIRECTORY
from helpers.released_training import compute_layout_digest, read_metadata, write_edited_copy

ENCODER_PATH = RELEASED_DIRECTORY / "run-1" / "encoder.safetensors"
PROMPTS_PATH = RELEASED_DIRECTORY / "run-1" / "prompts.safetensors"
GOLDEN_PRESETS = json.loads((RELEASED_DIRECTORY / "presets.golden.json").read_text())


@pytest.mark.parametrize("name", PRESETS)
def test_preset_keeps_its_stored_architecture_and_state_dict_layout(name):
    architecture, input_size = PRESETS[name]
    expected, codec = GOLDEN_PRESETS[name], build_architecture_codec(2)
    assert codec.encode_bytes(architecture).decode() == expected["architecture"]
    assert codec.decode_json(expected["architecture"]) == architecture
    classes = {"classes": tuple("abcd"), "mask_classes": ("road", "crack", "pothole")}
    for task, expected_digest in expected["digests"].items():
        with torch.device("meta"):
            network = build_network(
                architecture, ModelInfo(task=task, input_size=input_size, **classes)
            )
        assert compute_layout_digest(network) == expected_digest, task


def test_released_checkpoint_round_trips_unchanged(tmp_path):
    save_checkpoint(path := tmp_path / "copy.safetensors", *load_checkpoint(ENCODER_PATH))
    assert read_metadata(path) == read_metadata(ENCODER_PATH)
    torch.testing.assert_close(load_file(path), load_file(ENCODER_PATH), rtol=0, atol=0)


def test_released_prompts_round_trip_unchanged(tmp_path):
    encoder = load_checkpoint_with_prompts(ENCODER_PATH, PROMPTS_PATH).model.encoder
    save_prompts(path := tmp_path / "copy.safetensors", encoder)
    assert read_metadata(path) == read_metadata(PROMPTS_PATH)
    torch.testing.assert_close(load_file(path), load_file(PROMPTS_PATH), rtol=0, atol=0)


@pytest.mark.parametrize("extra_keys", ["", ',"mask_thresholds":{}'])
def test_model_metadata_of_format_1_is_read(extra_keys):
    text = (
        '{"format_version":1,"task":"detect","classes":["pothole"],"mask_classes":["road"],'
        f'"input_size":448,"precision":"int8","thresholds":{{"pothole":0.4}}{extra_keys}}}'
    )
    assert parse_model_info(text, "old.onnx") == ModelInfo(
        format_version=1,
        classes=("pothole",),
        mask_classes=("road",),
        input_size=448,
        precision="int8",
        thresholds={"pothole": 0.4},
    )


@pytest.mark.parametrize(
    ("metadata_key", "edit", "message"),
    [
        ("roadscope", lambda values: values.pop("thresholds"), "missing key 'thresholds'"),
        ("roadscope", lambda values: values.pop("inputs"), "missing key 'inputs'"),
        ("roadscope", lambda values: values.update(labels=[]), "unknown key 'labels'"),
        ("roadscope", lambda values: values.update(input_size=1), "32 at 'input_size'"),
        ("roadscope", lambda values: values.pop("format_version"), "format_version must be"),
        ("architecture", lambda values: values.pop("modules"), "missing key 'modules'"),
        ("architecture", lambda values: values["encoder"].pop("std"), "missing key 'encoder.std'"),
        ("architecture", lambda values: values.update(neck=1), "unknown key 'neck'"),
        ("architecture", lambda values: values["encoder"].update(depth=2), "Missing key"),
    ],
)
def test_damaged_checkpoint_is_rejected_with_the_key(tmp_path, metadata_key, edit, message):
    path = write_edited_copy(ENCODER_PATH, tmp_path / "edited.safetensors", metadata_key, edit)
    with pytest.raises(RoadscopeError, match=rf"edited\.safetensors .*{message}"):
        load_checkpoint(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values: values.pop("encoder_sha256"), "missing key 'encoder_sha256'"),
        (lambda values: values.update(size=1), "unknown key 'size'"),
        (lambda values: values.update(format_version=2), "has prompts format 2"),
    ],
)
def test_damaged_or_newer_prompts_are_rejected(tmp_path, edit, message):
    path = write_edited_copy(PROMPTS_PATH, tmp_path / "edited.safetensors", "prompts", edit)
    with pytest.raises(RoadscopeError, match=message):
        load_checkpoint_with_prompts(ENCODER_PATH, path)
