import json
import subprocess
import sys
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import roadscope
from roadscope.datasets.loader import load_dataset, load_datasets
from roadscope.evaluation.loader import load_model_or_checkpoint
from roadscope.inference.metadata import ModelInfo
from roadscope.labels import DAMAGE_LABELS, MASK_CLASSES
from roadscope.modeling.checkpoint import load_checkpoint
from roadscope.modeling.presets import PRESETS
from roadscope.reviewing.session import ReviewSession
from roadscope.training.data.collate import DenseBatchBuilder
from roadscope.training.recipe import load_recipe
from roadscope.training.tasks.detection import DetectionTask

from helpers.paths import RELEASED_DIRECTORY
from helpers.synthetic_datasets import (
    TINY_SETTINGS,
    draw_shapes_image,
    format_voc_xml,
    write_voc_dataset,
)


@pytest.fixture
def mask_dataset(tmp_path):
    rng = np.random.default_rng(1)
    for index in range(10):
        pixels, _ = draw_shapes_image(rng)
        for name, content in (
            ("images", pixels),
            ("pothole", (pixels[..., 0] < 60) * np.uint8(255)),
        ):
            (tmp_path / "masks" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(content).save(tmp_path / "masks" / name / f"{index}.png")
    return tmp_path / "masks"


@pytest.mark.slow
def test_run_converges_and_writes_its_files(trained_run):
    assert trained_run.history[-1]["shapes mAP50"] > 0.8
    names = {path.name for path in trained_run.checkpoint.parent.iterdir()}
    assert {"curves.png", "history.csv", "batch.jpg", "predictions.jpg", "recipe.json"} <= names


def test_batch_mixes_datasets_by_weight_and_flags_labeled_classes(shapes_dataset, mask_dataset):
    data = [{"path": shapes_dataset, "share": 5}, {"path": mask_dataset, "share": 2}]
    recipe = load_recipe(None, None, {"data": data, "batch_size": 7})
    datasets = load_datasets([shapes_dataset, mask_dataset])
    for sample in datasets[1].samples:
        sample.split = "train"
    info = ModelInfo(classes=DAMAGE_LABELS, mask_classes=MASK_CLASSES, input_size=96)
    batch = DenseBatchBuilder(datasets, recipe, info).build_batch(3, 0)
    assert Counter(map(tuple, batch.labeled_classes.tolist())) == {(1, 1, 1, 1): 5, (0, 0, 0, 1): 2}
    assert batch.mask_indices.tolist() == [5, 6]
    assert batch.labeled_mask_classes.tolist() == [[0, 0, 1]] * 2


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
@pytest.mark.slow
def test_killed_run_resumes_to_identical_weights(tmp_path, shapes_dataset, mask_dataset, optimizer):
    data = [str(shapes_dataset), str(mask_dataset)]
    settings = TINY_SETTINGS | {"epochs": 3, "optimizer": optimizer}
    crashing_program = f"""
import os, roadscope
from pathlib import Path
from roadscope.training import trainer
trainer.SAVE_INTERVAL_S, replace, saves = 0, Path.replace, []
def replace_or_exit(temporary_path, path):
    saves.extend([path] * (path.name == trainer.STATE_FILE))
    if len(saves) == 9:
        temporary_path.write_bytes(b"half")
        os._exit(9)
    replace(temporary_path, path)
Path.replace = replace_or_exit
roadscope.train({data!r}, output="interrupted", **{settings!r})
"""
    process = subprocess.run([sys.executable, "-c", crashing_program], cwd=tmp_path)
    assert process.returncode == 9
    resumed = roadscope.train(data, output=tmp_path / "interrupted", **settings)
    uninterrupted = roadscope.train(data, output=tmp_path / "uninterrupted", **settings)
    for name in ("best.safetensors", "resume.safetensors"):
        actual, expected = (
            load_file(run.checkpoint.with_name(name)) for run in (resumed, uninterrupted)
        )
        assert actual.keys() == expected.keys()
        for key in actual:
            assert torch.equal(actual[key], expected[key]), key
    for actual, expected in zip(resumed.history, uninterrupted.history, strict=True):
        assert actual | {"minutes": 0} == expected | {"minutes": 0}


@pytest.mark.slow
def test_spent_time_budget_stops_after_first_step(tmp_path, shapes_dataset):
    run = roadscope.train(shapes_dataset, output=tmp_path, minutes=1e-6, **TINY_SETTINGS)
    assert [row["step"] for row in run.history] == [1]


@pytest.mark.slow
def test_constant_score_stops_run_early(tmp_path, shapes_dataset, monkeypatch):
    monkeypatch.setattr(DetectionTask, "validate_model", lambda *_: {"score": 0.5})
    run = roadscope.train(shapes_dataset, output=tmp_path, patience=2, **TINY_SETTINGS)
    assert len(run.history) == 3


@pytest.mark.slow
def test_run_with_different_settings_is_not_overwritten(trained_run, shapes_dataset):
    with pytest.raises(roadscope.RoadscopeError, match=r"other settings \(epochs"):
        roadscope.train(
            shapes_dataset, output=trained_run.checkpoint.parent, epochs=1, **TINY_SETTINGS
        )


@pytest.mark.slow
def test_fine_tuning_transfers_weights_of_shared_classes(tmp_path, trained_run, shapes_dataset):
    settings = TINY_SETTINGS | {
        "start_from": trained_run.checkpoint,
        "classes": ["D40"],
        "learning_rate": 1e-6,
    }
    run = roadscope.train(shapes_dataset, output=tmp_path, epochs=1, **settings)
    assert load_checkpoint(run.checkpoint).info.classes == ("pothole",)
    assert run.history[0]["score"] > 0.7


@pytest.mark.slow
def test_fine_tuning_keeps_classes_and_suppresses_unlabeled_masks(
    tmp_path, trained_run, mask_dataset
):
    run = roadscope.train(
        mask_dataset,
        output=tmp_path / "run",
        start_from=trained_run.checkpoint,
        epochs=2,
        **TINY_SETTINGS,
    )
    model = load_model_or_checkpoint(run.checkpoint)
    assert model.info.classes == DAMAGE_LABELS
    road, crack, _ = model.engine.run(np.zeros((64, 96, 3), np.uint8), ["masks"])[0]
    assert max(road.max(), crack.max()) < 0.001


@pytest.mark.slow
def test_truncated_image_is_skipped_and_changed_labels_prevent_resume(tmp_path):
    data = write_voc_dataset(tmp_path / "data", train=4, val=1)
    truncated_path = data / "train" / "images" / "0.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:2000])
    roadscope.train(data, output=tmp_path / "run", epochs=1, **TINY_SETTINGS)
    (data / "train" / "annotations" / "xmls" / "1.xml").write_text(format_voc_xml([]))
    with pytest.raises(roadscope.RoadscopeError, match=r"other settings \(labels"):
        roadscope.train(data, output=tmp_path / "run", epochs=1, **TINY_SETTINGS)


def test_format_1_checkpoint_loads_all_parameters(tmp_path):
    """The fixture holds the tensor names, sizes and metadata of the first bundled model."""
    released = json.loads((RELEASED_DIRECTORY / "checkpoint-1.json").read_text())
    tensors = {name: torch.rand(shape) for name, shape in released["shapes"].items()}
    save_file(tensors, tmp_path / "old.safetensors", released["metadata"])
    model, _, info = load_checkpoint(tmp_path / "old.safetensors")
    assert (info.classes, info.inputs, info.input_size) == (DAMAGE_LABELS, "photo", 448)
    weights = dict(model.named_parameters())
    assert all(torch.equal(value, tensors[name]) for name, value in weights.items())


@pytest.mark.slow
def test_model_fine_tuned_on_reviewed_survey_runs_in_survey(tmp_path, trained_run):
    photos = write_voc_dataset(tmp_path / "new", train=20) / "train"
    roadscope.survey(photos / "images", tmp_path / "survey", conf=1)
    with closing(ReviewSession(tmp_path / "survey")) as session:
        for sample in load_dataset(photos).samples:
            for annotation in sample.annotations:  # Swap the two classes.
                label = "pothole" if annotation.label != "pothole" else "longitudinal_crack"
                session.record_decision(
                    (sample.path.as_posix(), None), "accepted", None, label, annotation.box
                )
    settings = {"crop_size": 96, "batch_size": 8, "epochs": 40, "learning_rate": 5e-3}
    run = roadscope.train(tmp_path / "survey", start_from=trained_run.checkpoint, **settings)
    initial_map50, tuned_map50 = run.map50["survey"]
    assert tuned_map50 > initial_map50 + 0.4
    assert run.model.is_relative_to(tmp_path / "survey")
    survey = roadscope.survey(photos / "images", tmp_path / "survey", model=run.model)
    assert sum(defect.review == "added" for defect in survey.defects) == 40
    assert len(survey.defects) < 50  # The new detections merge into the added defects.


@pytest.mark.slow
def test_train_command_reads_recipe_file(run_cli, tmp_path, shapes_dataset):
    (tmp_path / "recipe.toml").write_text('backbone = "test_resnet"\ninput_size = 96\nepochs = 9')
    process = run_cli(
        "train", shapes_dataset, "-o", "run", "--recipe", "recipe.toml", "--scratch", "--epochs", 1
    )
    assert process.returncode == 0
    assert "32 train, 12 val images" in process.stderr


@pytest.mark.slow
def test_models_command_lists_presets_as_json(run_cli):
    presets = json.loads(run_cli("models", "--json").stdout)
    assert len(presets) == len(PRESETS)
    for preset in presets:
        assert list(preset) == ["name", "task", "parameters", "gflops"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"freeze": ["*"]}, "nothing to train"), ({"augmentation": {"scale": [0, 1]}}, "scale")],
)
def test_invalid_recipe_error_names_cause(tmp_path, shapes_dataset, settings, message):
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.train(shapes_dataset, output=tmp_path, **TINY_SETTINGS, **settings)
