"""End-to-end tests from unlabeled images to an exported classifier and segmenter."""

import json
import subprocess
import sys
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import roadscope
from roadscope.evaluation.loader import load_model_or_checkpoint
from roadscope.media.video_writer import VideoWriter
from roadscope.studies.smoke_data import prepare_smoke_study

from helpers.synthetic_datasets import draw_shapes_image

pytestmark = pytest.mark.slow

CPU_SETTINGS = {"batch_size": 16, "device": "cpu"}


@pytest.fixture(scope="module")
def smoke_datasets(tmp_path_factory):
    return prepare_smoke_study("self-supervised", tmp_path_factory.mktemp("tiles"))[0]


@pytest.fixture(scope="module")
def classification_dataset(smoke_datasets):
    return smoke_datasets[0]


@pytest.fixture(scope="module")
def segmentation_dataset(smoke_datasets):
    return smoke_datasets[1]


@pytest.fixture(scope="module")
def pretraining_run(tmp_path_factory, classification_dataset):
    return roadscope.pretrain(
        classification_dataset / "train",
        output=tmp_path_factory.mktemp("pretraining"),
        preset="vit-micro",
        pretrained=False,
        backbone_rate_factor=1,
        epochs=8,
        validate_every=4,
        **CPU_SETTINGS,
    )


@pytest.fixture(scope="module")
def adaptation_run(tmp_path_factory, classification_dataset, pretraining_run):
    return roadscope.adapt(
        pretraining_run.checkpoint,
        classification_dataset / "train",
        classification_dataset / "target",
        output=tmp_path_factory.mktemp("adaptation"),
        epochs=15,
        validate_every=15,
        **CPU_SETTINGS,
    )


@pytest.fixture(scope="module")
def classifier_run(tmp_path_factory, classification_dataset, pretraining_run, adaptation_run):
    """A classifier that is trained with prompts, with only its encoder's last block unfrozen."""
    return roadscope.train(
        classification_dataset,
        output=tmp_path_factory.mktemp("classifier"),
        start_from=pretraining_run.checkpoint,
        prompts=adaptation_run.checkpoint,
        unfrozen_layers=1,
        backbone_rate_factor=1,
        epochs=3,
        **CPU_SETTINGS,
    )


def test_pretraining_reduces_losses_and_writes_visualization(pretraining_run):
    first_epoch, *_, last_epoch = pretraining_run.history
    for name in ("reconstruction", "contrastive", "consistency"):
        assert last_epoch[f"loss/{name}"] < first_epoch[f"loss/{name}"]
    assert last_epoch["spread 3"] > 0.01
    assert pretraining_run.checkpoint.with_name("predictions.jpg").exists()


def test_pretraining_samples_two_video_frames_per_second(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    with closing(VideoWriter(tmp_path / "video.mp4", Fraction(8))) as writer:
        for index in range(32):
            writer.write_frame(draw_shapes_image(rng)[0], index / 8)
    options = ("--preset", "vit-micro", "--scratch", "--epochs", 1, "--batch-size", 4)
    result = run_cli("pretrain", "video.mp4", "-o", "run", *options)
    assert result.returncode == 0
    assert "8 train images" in result.stderr


def test_adaptation_reduces_discrepancy_with_frozen_encoder(pretraining_run, adaptation_run):
    metrics = adaptation_run.history[-1]
    assert metrics["discrepancy with prompts"] < 0.8 * metrics["discrepancy without prompts"]
    state = load_file(adaptation_run.checkpoint.with_name("resume.safetensors"))
    for name, weights in load_file(pretraining_run.checkpoint).items():
        assert torch.equal(state[f"model/{name}"], weights.float())
    assert not any("blocks" in name for name in load_file(adaptation_run.checkpoint))


def test_classifier_training_updates_only_unfrozen_blocks(pretraining_run, classifier_run):
    initial, trained = load_file(pretraining_run.checkpoint), load_file(classifier_run.checkpoint)
    changed_keys = {key for key in initial if not torch.equal(initial[key], trained[key])}
    assert {key.split(".")[3] for key in changed_keys if "blocks" in key} == {"2"}


def test_exported_classifier_with_prompts_runs_without_torch(
    tmp_path, classification_dataset, classifier_run
):
    onnx_path = tmp_path / "model.onnx"
    roadscope.export(classifier_run.checkpoint, classification_dataset, onnx_path)
    program = f"""
import sys, roadscope
roadscope.detect({str(classification_dataset / "target")!r}, "out", model="model.onnx", draw=True)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    model, is_correct = load_model_or_checkpoint(classifier_run.checkpoint), []
    for record in map(json.loads, (tmp_path / "out" / "detections.jsonl").read_text().splitlines()):
        expected = model.predict(model.open_image(tmp_path / record["source"])).categories
        assert record["categories"] == pytest.approx(expected, abs=1e-3)
        is_correct.append(record["category"] == record["source"].split("/")[-2])
    evaluation = roadscope.eval(classification_dataset, model=onnx_path, split="target")
    [metrics] = evaluation.datasets.values()
    assert metrics.categories.accuracy == pytest.approx(np.mean(is_correct))


def test_repeated_adaptation_uses_prompted_source_features(
    tmp_path, classification_dataset, classifier_run
):
    """The head was trained on prompted features, so identical domains must have no discrepancy."""
    domain = classification_dataset / "val"
    settings = CPU_SETTINGS | {"minutes": 1e-9, "learning_rate": 1e-9}
    run = roadscope.adapt(
        classifier_run.checkpoint, domain, domain, output=tmp_path / "run", **settings
    )
    assert run.history[0]["discrepancy with prompts"] < 1e-5


def test_prompts_for_other_weights_are_rejected(
    classification_dataset, adaptation_run, classifier_run
):
    checkpoint, prompts = classifier_run.checkpoint, adaptation_run.checkpoint
    with pytest.raises(roadscope.RoadscopeError, match="made for other weights"):
        roadscope.eval(classification_dataset, model=checkpoint, prompts=prompts)


def test_segmenter_learns_cracks_and_writes_masks(tmp_path, segmentation_dataset, pretraining_run):
    run = roadscope.train(
        segmentation_dataset,
        output=tmp_path / "run",
        start_from=pretraining_run.checkpoint,
        input_size=96,
        crop_size=96,
        learning_rate=5e-3,
        backbone_rate_factor=0.3,
        epochs=120,
        validate_every=120,
        batch_size=8,
        device="cpu",
    )
    onnx_path = tmp_path / "model.onnx"
    result = roadscope.export(run.checkpoint, segmentation_dataset, onnx_path, max_loss=0.1)
    assert result.measure == "mask F1"
    assert result.deployed_map50["cracks"] > 0.4
    roadscope.detect(segmentation_dataset / "val" / "images", tmp_path / "out", model=result.path)
    with Image.open(tmp_path / "out" / "masks" / "0.png.png") as mask:
        assert mask.size == (96, 96)
        assert set(np.unique(mask)) == {0, 2}


def test_pretrained_encoder_serves_as_backbone_of_teacher_detector(
    tmp_path, pretraining_run, shapes_dataset
):
    settings = CPU_SETTINGS | {"input_size": 96, "epochs": 1}
    teacher = roadscope.train(
        shapes_dataset,
        output=tmp_path / "teacher",
        start_from=pretraining_run.checkpoint,
        backbone_rate_factor=0,
        **settings,
    ).checkpoint
    key = "backbone.encoder.blocks.0.attn.qkv.weight"
    assert torch.equal(load_file(teacher)[key], load_file(pretraining_run.checkpoint)[key])
    student_run = roadscope.train(
        shapes_dataset, output=tmp_path / "student", teacher=teacher, pretrained=False, **settings
    )
    assert student_run.history[0]["loss/feature"] > 0
