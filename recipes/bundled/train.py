"""Train and export the bundled models. Run it again to resume.

    python recipes/bundled/train.py CORPUS OUTPUT_DIRECTORY

A ConvNeXt teacher learns from the labels, `road-base` from the labels and that teacher, and
`road-small` from the labels and `road-base`, whose backbone it starts from. Every backbone's first
weights are ImageNet's.
"""

import argparse
import shutil
from pathlib import Path
from typing import Any

import roadscope
from roadscope.cli.console import ConsoleReporter
from roadscope.training.hardware import choose_device, configure_malloc

RECIPE = Path(__file__).with_name("recipe.toml")
EXPORT_DATASETS = ("rdd2022/*", "rdd/motorbike", "rdd/drone")
DISTILLATION = {"feature": 0, "relation": 0, "logit": 0, "outputs": 2, "trust": 1, "anchor": 4}


def build_stages(output_directory: Path) -> dict[str, dict[str, Any]]:
    """Return each stage's recipe overrides, by the name of its preset, in training order."""
    teacher = output_directory / "road-convnext.safetensors"
    base = output_directory / "road-base.safetensors"
    return {
        "road-convnext": {
            "epochs": 14,
            "crop_size": 512,
            "batch_size": 48,
            "learning_rate": 2e-3,
            "backbone_rate_factor": 0.15,
        },
        "road-base": {
            "crop_size": 512,
            "batch_size": 96,
            "backbone_rate_factor": 1,
            "teacher": teacher,
            "distillation": DISTILLATION,
        },
        "road-small": {
            "epochs": 25,
            "crop_size": 384,
            "batch_size": 96,
            "start_from": base,
            "teacher": base,
            "distillation": DISTILLATION,
        },
    }


def prepare_corpus(corpus: Path) -> None:
    """Write the derived datasets that the recipe names, unless they exist."""
    if not (corpus / "derived" / "model-labelled-road").exists():
        from convert_rtk import convert_rtk
        from label_road import label_road

        convert_rtk(corpus)
        label_road(corpus)


def train_stage(corpus: Path, output_directory: Path, preset: str, **overrides: Any) -> None:
    """Train `preset` and copy its final checkpoint to `output_directory`, unless it is there."""
    checkpoint = output_directory / f"{preset}.safetensors"
    if not checkpoint.exists():
        run = roadscope.train(
            recipe=RECIPE,
            data_root=corpus,
            output=output_directory / preset,
            preset=preset,
            compile=choose_device().type == "cuda",
            reporter=ConsoleReporter(),
            **overrides,
        )
        shutil.copyfile(run.checkpoint, checkpoint.with_suffix(".tmp"))
        checkpoint.with_suffix(".tmp").replace(checkpoint)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("output_directory", type=Path)
    arguments = parser.parse_args()
    corpus, output_directory = arguments.corpus, arguments.output_directory
    prepare_corpus(corpus)
    configure_malloc()
    for preset, overrides in build_stages(output_directory).items():
        train_stage(corpus, output_directory, preset, **overrides)
    datasets = [path for pattern in EXPORT_DATASETS for path in sorted(corpus.glob(pattern))]
    for name in ("road-base", "road-small"):
        checkpoint = output_directory / f"{name}.safetensors"
        roadscope.export(
            checkpoint, datasets, checkpoint.with_suffix(".onnx"), reporter=ConsoleReporter()
        )


if __name__ == "__main__":
    main()
