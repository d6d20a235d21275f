"""Options and help texts that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from roadscope.inference.bundled import BUNDLED_MODEL_NAMES, DEFAULT_MODEL_NAME

BUNDLED_NAMES_HELP = ", ".join(BUNDLED_MODEL_NAMES)
MODEL_HELP = f"{BUNDLED_NAMES_HELP}, or an ONNX file from `export`."
DATA_HELP = "Datasets: VOC, YOLO, COCO, mask directories, class directories or reviewed surveys."

ModelOption = Annotated[Path | None, Option(help=MODEL_HELP, show_default=DEFAULT_MODEL_NAME)]
EngineOption = Annotated[
    str, Option(help="Inference engine: auto, openvino, onnxruntime, cuda, tensorrt or coreml.")
]
RayOption = Annotated[
    str | None, Option(help="Address of a Ray cluster to distribute inference over.")
]
ConfOption = Annotated[
    float | None,
    Option(help="Score threshold, from 0 to 1.", show_default="the model's per-class thresholds"),
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON instead of a table.")]
PromptsOption = Annotated[
    Path | None, Option(help="Prompts file that `adapt` wrote for the checkpoint.")
]
SourcesOption = Annotated[
    Path | None, Option(help="Directory of the survey's recordings, if they have moved.")
]
