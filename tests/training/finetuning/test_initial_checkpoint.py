"""Fine-tuning on a survey starts from the model that made it."""

import json
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

import roadscope
from roadscope.datasets.loader import load_dataset
from roadscope.finetuning import api as finetuning
from roadscope.finetuning.initial_checkpoint import select_initial_checkpoint
from roadscope.inference import bundled
from roadscope.inference.engines import openvino_engine
from roadscope.modeling.checkpoint import load_checkpoint, save_checkpoint
from roadscope.reviewing.session import ReviewSession
from roadscope.surveying.storage.store import read_survey_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.synthetic_datasets import write_voc_dataset

pytestmark = pytest.mark.slow

SHIPPED_DIRECTORY = Path(roadscope.__file__).parent / "weights"


def write_model(path):
    """Write road-small to `path`, with a unique hash."""
    model = onnx.load(SHIPPED_DIRECTORY / "road-small.onnx")
    model.doc_string = str(path)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def weights_directory(tmp_path, monkeypatch):
    """A replacement for the bundled weights, in a working directory with 20 photos."""
    monkeypatch.chdir(tmp_path)
    write_voc_dataset(tmp_path / "photos", train=20)
    directory = tmp_path / "weights"
    for name in bundled.BUNDLED_MODEL_NAMES:
        write_model(directory / f"{name}.onnx")
        shutil.copy(SHIPPED_DIRECTORY / "road-small.safetensors", directory / f"{name}.safetensors")
    monkeypatch.setattr(bundled, "WEIGHTS_DIRECTORY", directory)
    monkeypatch.setattr(openvino_engine, "user_cache_path", lambda _: tmp_path / "cache")
    return directory


def run_survey(model):
    roadscope.survey("photos/train/images", "survey", model=model, conf=1)
    return Path("survey").resolve()


def select_checkpoint(survey_directory):
    """Return the selected checkpoint and the message about it."""
    messages = []
    survey_file, reporter = (
        read_survey_file(survey_directory),
        SimpleNamespace(log_message=messages.append),
    )
    checkpoint = select_initial_checkpoint([survey_directory], [survey_file], reporter)
    return checkpoint, " ".join(messages)


@pytest.mark.parametrize("name", bundled.BUNDLED_MODEL_NAMES)
def test_bundled_model_is_recognized_by_hash(name, weights_directory):
    copy_path = shutil.copy(weights_directory / f"{name}.onnx", "copy.onnx")
    checkpoint, message = select_checkpoint(run_survey(copy_path))
    assert checkpoint == weights_directory / f"{name}.safetensors"
    assert f"Starting from {name}" in message


@pytest.mark.parametrize("checkpoint_name", ["town.safetensors", "best.safetensors"])
def test_checkpoint_next_to_custom_model_is_found_from_another_directory(
    checkpoint_name, tmp_path, monkeypatch
):
    write_model("run/town.onnx")
    shutil.copy(SHIPPED_DIRECTORY / "road-small.safetensors", f"run/{checkpoint_name}")
    survey_directory = run_survey("run/town.onnx")
    monkeypatch.chdir("photos")
    assert select_checkpoint(survey_directory)[0] == tmp_path / "run" / checkpoint_name


def test_checkpoint_with_other_classes_is_not_selected(weights_directory):
    write_model("run/town.onnx")
    network, architecture, info = load_checkpoint(SHIPPED_DIRECTORY / "road-small.safetensors")
    other_info = info.model_copy(update={"classes": ("rut", *info.classes[1:])})
    save_checkpoint(Path("run/best.safetensors"), network, architecture, other_info)
    checkpoint, message = select_checkpoint(run_survey("run/town.onnx"))
    assert checkpoint == weights_directory / f"{bundled.DEFAULT_MODEL_NAME}.safetensors"
    assert "town.onnx, which has no checkpoint" in message


def test_replaced_bundled_model_falls_back_to_the_same_name(weights_directory):
    survey_directory = run_survey("road-small")
    write_model("weights/road-small.onnx")
    checkpoint, message = select_checkpoint(survey_directory)
    assert checkpoint == weights_directory / "road-small.safetensors"
    assert "road-small of another release" in message


def test_released_survey_falls_back_to_the_default_model(tmp_path, weights_directory):
    shutil.copyfile(RELEASED_DIRECTORY / "survey-2.gpkg", "survey.gpkg")
    checkpoint, message = select_checkpoint(tmp_path)
    assert checkpoint == weights_directory / f"{bundled.DEFAULT_MODEL_NAME}.safetensors"
    assert "does not bundle" in message
    assert "--start-from" in message


def test_second_fine_tuning_starts_from_the_first(weights_directory, monkeypatch):
    # Quantization would take most of the time, and has tests of its own.
    monkeypatch.setattr(
        finetuning, "export", lambda _checkpoint, _data, path, **_: write_model(path)
    )
    with closing(ReviewSession(run_survey("road-small"))) as session:
        for sample in load_dataset(Path("photos/train")).samples:
            frame_key = (f"photos/train/images/{sample.path.name}", None)
            annotation = sample.annotations[0]
            session.record_decision(frame_key, "accepted", None, annotation.label, annotation.box)
    options = {"epochs": 1, "input_size": 64, "crop_size": 64, "batch_size": 4}
    first_run = roadscope.train("survey", **options)
    run_survey(first_run.model)
    second_run = roadscope.train("survey", **options)
    initial_checkpoints = [
        Path(json.loads(run.checkpoint.with_name("recipe.json").read_text())["start_from"])
        for run in (first_run, second_run)
    ]
    expected = [weights_directory / "road-small.safetensors", first_run.checkpoint.resolve()]
    assert initial_checkpoints == expected
    assert isinstance(first_run, finetuning.TrainResult)
    assert list(first_run.map50) == ["survey"]
