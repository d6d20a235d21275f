"""Tests of distillation and of the strategies that transfer a model to another vendor's data."""

from collections import Counter
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import roadscope
from roadscope.datasets.loader import load_datasets
from roadscope.datasets.samples import Annotation, Sample
from roadscope.inference.metadata import ModelInfo
from roadscope.labels import ASPHALT_LABELS
from roadscope.modeling.checkpoint import load_checkpoint
from roadscope.training.data.collate import DenseBatchBuilder
from roadscope.training.data.sampler import oversample_rare_classes
from roadscope.training.recipe import Recipe, load_recipe

from helpers.paths import REPOSITORY_ROOT
from helpers.synthetic_datasets import TINY_SETTINGS, format_voc_xml, write_voc_dataset

RECIPES_DIRECTORY = REPOSITORY_ROOT / "recipes"


@pytest.fixture
def other_vendor_dataset(tmp_path):
    """A dataset that labels the discs as `Hole`, and does not label the bars."""
    root = write_voc_dataset(tmp_path / "other", train=16, val=4)
    for path in root.rglob("*.xml"):
        text = path.read_text().replace("D40", "Hole")
        path.write_text(text[: text.rindex("<object>")] + "</annotation>")
    return root


@pytest.mark.slow
def test_distillation_across_backbones_saves_no_adapters(tmp_path, trained_run, shapes_dataset):
    settings = TINY_SETTINGS | {"backbone": "vit-micro", "epochs": 1}
    settings["distillation"] = {"imitation": 0.01, "anchor": 1}
    run = roadscope.train(
        shapes_dataset, output=tmp_path, teacher=trained_run.checkpoint, **settings
    )
    for name in ("feature", "relation", "logit", "imitation", "anchor"):
        assert run.history[0][f"loss/{name}"] > 0
    assert not any("training_only" in name for name in load_file(run.checkpoint))


@pytest.mark.parametrize("trust", [0, 1])
@pytest.mark.slow
def test_output_loss_on_labeled_classes_requires_trust(
    tmp_path, trained_run, shapes_dataset, trust
):
    settings = TINY_SETTINGS | {"minutes": 1e-6, "distillation": {"outputs": 1, "trust": trust}}
    run = roadscope.train(
        shapes_dataset, output=tmp_path, teacher=trained_run.checkpoint, **settings
    )
    assert (run.history[0]["loss/outputs"] > 0) == bool(trust)


@pytest.mark.slow
def test_freeze_strategy_keeps_first_five_layers_unchanged(tmp_path, shapes_dataset):
    settings = TINY_SETTINGS | {"backbone": None, "preset": "yolo11n", "epochs": 1}
    initial_path = roadscope.train(shapes_dataset, output=tmp_path / "a", **settings).checkpoint
    run = roadscope.train(
        shapes_dataset,
        output=tmp_path / "b",
        start_from=initial_path,
        strategy="freeze",
        **settings,
    )
    initial, actual = load_file(initial_path), load_file(run.checkpoint)
    changed_names = [name for name in initial if not torch.equal(initial[name], actual[name])]
    layers = {int(name.split(".")[2]) for name in changed_names if name.startswith("backbone.")}
    assert layers == set(range(5, 11))


def test_aliased_datasets_supervise_only_their_labeled_classes(
    shapes_dataset, other_vendor_dataset
):
    datasets = load_datasets([shapes_dataset, other_vendor_dataset], aliases={"hole": "D40"})
    recipe = Recipe(
        data=[{"path": shapes_dataset, "share": 1}, {"path": other_vendor_dataset, "share": 1}],
        batch_size=2,
    )
    info = ModelInfo(classes=tuple(datasets[0].classes), input_size=96)
    batch = DenseBatchBuilder(datasets, recipe, info).build_batch(0, 0)
    assert batch.labeled_classes.tolist() == [[1, 1, 1, 1], [0, 0, 0, 1]]


@pytest.mark.slow
def test_replay_lists_its_subset_and_retains_unlabeled_class(
    tmp_path, trained_run, shapes_dataset, other_vendor_dataset
):
    run = roadscope.train(
        other_vendor_dataset,
        output=tmp_path / "run",
        start_from=trained_run.checkpoint,
        rename={"Hole": "pothole"},
        replay=shapes_dataset,
        replay_share=0.1,
        epochs=6,
        validate_every=6,
        **TINY_SETTINGS,
    )
    assert len((tmp_path / "run" / "kept-pictures.txt").read_text().splitlines()) == 3
    metrics = roadscope.eval([shapes_dataset, other_vendor_dataset], model=run.checkpoint).datasets
    assert metrics["shapes"].classes["longitudinal_crack"].ap50 > 0.8
    assert metrics["other"].classes["pothole"].ap50 > 0.8


@pytest.mark.parametrize(
    ("strategy", "message"),
    [("imitate", r"pass teacher \(--teacher\)"), ("replay", r"pass replay \(--replay\)")],
)
@pytest.mark.slow
def test_strategy_error_names_missing_parameter(
    tmp_path, trained_run, shapes_dataset, strategy, message
):
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.train(
            shapes_dataset, output=tmp_path, start_from=trained_run.checkpoint, strategy=strategy
        )


@pytest.mark.slow
def test_preset_must_match_initial_checkpoint(tmp_path, trained_run, shapes_dataset):
    with pytest.raises(roadscope.RoadscopeError, match="another network than yolo11n"):
        roadscope.train(
            shapes_dataset, output=tmp_path, start_from=trained_run.checkpoint, preset="yolo11n"
        )


@pytest.mark.slow
def test_adding_paper_modules_preserves_accuracy(tmp_path, trained_run, shapes_dataset):
    settings = TINY_SETTINGS | {
        "modules": ["msca", "sadh", "pma", "avd"],
        "learning_rate": 1e-5,
        "epochs": 1,
    }
    run = roadscope.train(
        shapes_dataset, output=tmp_path, start_from=trained_run.checkpoint, **settings
    )
    assert run.history[0]["score"] > 0.8


def test_rare_classes_are_oversampled_by_square_root_of_ratio():
    def make_samples(label, count):
        return [Sample(Path(), (9, 9), "train", [Annotation(label, (0, 0, 1, 1))])] * count

    oversampled = oversample_rare_classes(make_samples("common", 90) + make_samples("rare", 10))
    assert Counter(s.annotations[0].label for s in oversampled) == {"common": 90, "rare": 30}


@pytest.mark.slow
def test_named_class_list_accepts_vendor_spelling(tmp_path):
    data = write_voc_dataset(tmp_path / "data", train=8, val=2)
    for path in data.rglob("*.xml"):
        path.write_text(
            format_voc_xml([("Sealed Transverse Cracks", (5, 5, 60, 20)), ("car", (1, 1, 9, 9))])
        )
    run = roadscope.train(
        data, output=tmp_path / "run", classes="asphalt", epochs=1, **TINY_SETTINGS
    )
    assert load_checkpoint(run.checkpoint).info.classes == ASPHALT_LABELS[1:2]


@pytest.mark.parametrize(
    "path", sorted(RECIPES_DIRECTORY.rglob("*.toml")), ids=lambda path: path.name
)
def test_each_recipe_is_valid(path):
    assert load_recipe(path, None, {"data": [{"path": "somewhere"}]}).epochs


@pytest.mark.slow
def test_preset_with_another_neck_inherits_only_the_backbone(tmp_path, trained_run, shapes_dataset):
    settings = TINY_SETTINGS | {"preset": "road-base", "minutes": 1e-6, "freeze": ["backbone.*"]}
    run = roadscope.train(
        shapes_dataset, output=tmp_path, start_from=trained_run.checkpoint, **settings
    )
    initial, actual = load_file(trained_run.checkpoint), load_file(run.checkpoint)
    assert load_checkpoint(run.checkpoint).architecture.neck_channels == (96, 192, 256)
    kernels = [name for name in initial if name.startswith("backbone.") and initial[name].ndim == 4]
    assert kernels
    for name in kernels:
        assert torch.equal(actual[name], initial[name])
