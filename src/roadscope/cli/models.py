"""The `eval`, `export` and `models` commands."""

from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import roadscope
from roadscope.cli.console import ConsoleReporter
from roadscope.cli.options import (
    BUNDLED_NAMES_HELP,
    DATA_HELP,
    EngineOption,
    JsonOption,
    PromptsOption,
)
from roadscope.cli.tables import print_evaluation, print_table
from roadscope.inference.bundled import DEFAULT_MODEL_NAME


def eval(
    data: Annotated[list[Path], Argument(help=DATA_HELP)],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Directory for metrics.json and the plots.")
    ] = None,
    model: Annotated[
        Path | None,
        Option(
            help=f"{BUNDLED_NAMES_HELP}, a checkpoint or an ONNX file.",
            show_default=DEFAULT_MODEL_NAME,
        ),
    ] = None,
    predictions: Annotated[
        Path | None, Option(help="COCO results file to evaluate instead of a model.")
    ] = None,
    prompts: PromptsOption = None,
    split: Annotated[
        str | None, Option(help="Split to evaluate: train, val, test or all.", show_default="val")
    ] = None,
    min_boxes: Annotated[
        int, Option(help="Exclude classes with fewer labeled boxes than this from mAP.")
    ] = 1,
    engine: EngineOption = "auto",
) -> None:
    """Evaluate a model, or saved predictions, on labeled datasets."""
    evaluation = roadscope.eval(
        data,
        output,
        model=model,
        predictions=predictions,
        prompts=prompts,
        split=split,
        min_boxes=min_boxes,
        engine=engine,
        reporter=ConsoleReporter(),
    )
    print_evaluation(evaluation)


def export(
    checkpoint: Annotated[
        Path, Argument(help=f"{BUNDLED_NAMES_HELP}, or a .safetensors file from `train`.")
    ],
    data: Annotated[list[Path], Argument(help="Datasets for calibration and the accuracy check.")],
    output: Annotated[Path, Option("--output", "-o", help="ONNX file to write.")],
    precision: Annotated[
        str | None, Option(help="int8, float16 or float32.", show_default="int8; float32 for a ViT")
    ] = None,
    prompts: PromptsOption = None,
    max_loss: Annotated[
        float, Option(help="Maximum accepted loss of mAP@0.5, in percentage points.")
    ] = 1.5,
) -> None:
    """Convert a checkpoint to an ONNX model, and check its accuracy."""
    reporter = ConsoleReporter()
    result = roadscope.export(
        checkpoint,
        data,
        output,
        precision=precision,
        prompts=prompts,
        max_loss=max_loss,
        reporter=reporter,
    )
    rows = [
        (dataset_name, checkpoint_score, result.deployed_map50[dataset_name])
        for dataset_name, checkpoint_score in result.checkpoint_map50.items()
    ]
    print_table(f"{result.measure} on val", ("dataset", "checkpoint", result.precision), rows)
    if result.thresholds:
        print_table("Thresholds", ("class", "score"), result.thresholds.items())
    reporter.log_message(f"Wrote {result.path} ({result.path.stat().st_size / 1e6:.1f} MB)")


def models(
    classes: Annotated[int, Option(min=1, help="Number of classes in the head.")] = 4,
    json: JsonOption = False,
) -> None:
    """List the presets, with their parameter counts and GFLOPs as deployed."""
    # This call precedes the import, because it reports a missing training extra.
    preset_sizes = roadscope.models(classes)
    from roadscope.modeling.profiling import PRESET_SIZE_CODEC

    records = [PRESET_SIZE_CODEC.encode(preset_size) for preset_size in preset_sizes]
    if json:
        print(dumps(records, indent=2))
    else:
        print_table("Presets", list(records[0]), [list(record.values()) for record in records])
