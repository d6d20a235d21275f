"""Selecting a bundled model by name."""

import json
import shutil
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

import roadscope
from roadscope.inference.engines import openvino_engine
from roadscope.inference.loader import resolve_checkpoint_path, resolve_model_path

WEIGHTS_DIRECTORY = Path(roadscope.__file__).parent / "weights"
NAMES = ["road-small"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("argument_type", [str, Path])
def test_name_resolves_to_model_or_checkpoint(name, argument_type, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(name).mkdir()  # a run directory of the same name does not shadow the model
    assert resolve_model_path(argument_type(name)) == WEIGHTS_DIRECTORY / f"{name}.onnx"
    assert resolve_checkpoint_path(argument_type(name)) == WEIGHTS_DIRECTORY / f"{name}.safetensors"


def test_default_model_is_road_small():
    model, expected_path = roadscope.load_model(), WEIGHTS_DIRECTORY / "road-small.onnx"
    assert model.path == expected_path
    assert model.sha256 == sha256(expected_path.read_bytes()).hexdigest()


def test_file_named_after_bundled_model_is_used_as_given(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("road-small.safetensors").touch()
    assert resolve_checkpoint_path("road-small.safetensors") == Path("road-small.safetensors")


@pytest.mark.slow
def test_bench_accepts_name(run_cli):
    timing = json.loads(run_cli("bench", "road-small", "--runs", 1, "--json").stdout)
    expected = roadscope.load_model(WEIGHTS_DIRECTORY / "road-small.onnx").info.input_size
    assert timing["input_size"] == expected


@pytest.mark.slow
def test_mistyped_name_lists_bundled_names(run_cli):
    process = run_cli("bench", "road-smal")
    assert process.returncode == 2
    assert "bundled model: road-small" in " ".join(process.stderr.split())
    with pytest.raises(roadscope.RoadscopeError, match=r"road_base\..*road-small"):
        resolve_checkpoint_path("road_base")


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_only_bundled_models_enter_compiled_model_cache(name, tmp_path, monkeypatch):
    monkeypatch.setattr(openvino_engine, "user_cache_path", lambda _: tmp_path)
    image = np.zeros((64, 64, 3), np.uint8)
    list(roadscope.predict(image, model=shutil.copy(resolve_model_path(name), tmp_path)))
    assert not (tmp_path / "openvino").exists()
    list(roadscope.predict(image, model=name))
    assert len(list((tmp_path / "openvino").iterdir())) == 1
