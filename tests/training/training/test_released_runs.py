"""A run that release 0.5.0 stopped after 4 of 8 steps, and that release's uninterrupted result."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import roadscope
from roadscope.datasets.samples import Annotation, Dataset, Sample
from roadscope.training.recipe_file import compute_labels_hash, read_recipe_file

from helpers.paths import RELEASED_DIRECTORY
from helpers.released_training import (
    ROOT_PLACEHOLDER,
    RUN_SETTINGS,
    read_metadata,
    write_class_directories,
    write_edited_copy,
)

FIXTURE_DIRECTORY = RELEASED_DIRECTORY / "run-1"


@pytest.fixture
def run_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_class_directories(tmp_path / "data")
    shutil.copy(FIXTURE_DIRECTORY / "encoder.safetensors", tmp_path)
    directory = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "run")
    path = directory / "recipe.json"
    path.write_text(path.read_text().replace(ROOT_PLACEHOLDER, tmp_path.as_posix()))
    return directory


def read_history(path):
    with path.open(newline="") as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def read_flat_state(path, prefix):
    """Concatenate the tensors whose keys start with `prefix`, except the step counters."""
    tensors = load_file(path)
    keys = sorted(key for key in tensors if key.startswith(prefix) and not key.endswith("/step"))
    return torch.cat([tensors[key].flatten() for key in keys])


@pytest.mark.slow
def test_released_run_resumes_to_the_released_result(run_directory):
    released_recipe = json.loads((run_directory / "recipe.json").read_text())
    run = roadscope.train("data", output=run_directory, **RUN_SETTINGS)
    for prefix in ("model/", "average/", "optimizer/"):
        initial = read_flat_state(FIXTURE_DIRECTORY / "resume.safetensors", prefix)
        expected = read_flat_state(FIXTURE_DIRECTORY / "resume.golden.safetensors", prefix)
        actual = read_flat_state(run_directory / "resume.safetensors", prefix)
        # The tolerance allows for CPUs that train in another floating-point type.
        assert (actual - expected).norm() < 0.1 * (initial - expected).norm(), prefix
    expected_history = read_history(FIXTURE_DIRECTORY / "history.golden.csv")
    for actual, expected in zip(run.history, expected_history, strict=True):
        assert actual | {"minutes": 0} == pytest.approx(expected | {"minutes": 0}, abs=2e-3)
    state = json.loads(read_metadata(FIXTURE_DIRECTORY / "resume.safetensors")["state"])
    assert run.history[:2] == state["position"]["history"]  # equal times: not trained again
    assert [type(row["step"]) for row in run.history] == [int] * 4
    rewritten_recipe = json.loads((run_directory / "recipe.json").read_text())
    assert rewritten_recipe == released_recipe | {"format_version": 2}


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values: values["position"].pop("step"), "missing key 'position.step'"),
        (lambda values: values["position"].update(epoch=1), "unknown key 'position.epoch'"),
        (lambda values: values.update(format_version=2), "has training state format 2"),
    ],
)
def test_damaged_or_newer_training_state_is_rejected(run_directory, edit, message):
    name = "resume.safetensors"
    write_edited_copy(FIXTURE_DIRECTORY / name, run_directory / name, "state", edit)
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.train("data", output=run_directory, **RUN_SETTINGS)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda values: values.pop("momentum"), "missing key 'momentum'"),
        (lambda values: values["augmentation"].update(color=1), "unknown key 'augmentation.color'"),
        (lambda values: values.update(epochs=-1), "greater than 0 at 'epochs'"),
        (lambda values: values.update(format_version=3), "has recipe format 3"),
    ],
)
def test_damaged_or_newer_recipe_file_is_rejected(run_directory, edit, message):
    path = run_directory / "recipe.json"
    edit(values := json.loads(path.read_text()) | {"format_version": 2})
    path.write_text(json.dumps(values))
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.train("data", output=run_directory, **RUN_SETTINGS)


def test_recipe_file_with_only_the_first_keys_is_read():
    recipe, labels_hash = read_recipe_file(RELEASED_DIRECTORY / "recipe-1-first.json")
    assert (recipe.task, recipe.epochs, recipe.augmentation.flip) == ("detect", 7, 0.25)
    assert labels_hash == "0123456789abcdef"


def test_labels_hash_equals_the_released_value():
    annotations = [
        Annotation("pothole", (1.0, 2.5, 3.0, 4.0)),
        Annotation("nid d'été", (0, 1, 2, 3), crowd=True, area=4.5),
    ]
    samples = [
        Sample(Path("x/é.jpg"), (9, 9), "val", annotations),
        Sample(Path("b.png"), (9, 9), category="dark"),
    ]
    dataset = Dataset("coco", samples, ["pothole", "nid d'été"])
    assert compute_labels_hash([dataset]) == "bcc055c5279fbb9a"


def test_metrics_file_equals_the_released_one(run_directory):
    roadscope.eval("data", "scores", model=FIXTURE_DIRECTORY / "best.golden.safetensors")
    expected = (FIXTURE_DIRECTORY / "metrics.golden.json").read_text()
    assert Path("scores/metrics.json").read_text() == expected
