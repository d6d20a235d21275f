"""The `detect` and `bench` commands."""

from json import dumps
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import roadscope
from roadscope.cli.console import ConsoleReporter, exit_if_skipped, format_counts
from roadscope.cli.options import (
    MODEL_HELP,
    ConfOption,
    EngineOption,
    JsonOption,
    ModelOption,
    RayOption,
)
from roadscope.cli.tables import print_table
from roadscope.inference.bundled import DEFAULT_MODEL_NAME


def detect(
    inputs: Annotated[
        list[str],
        Argument(help="Photos, videos and directories, or one live source: camera:0, rtsp://…"),
    ],
    output: Annotated[Path, Option("--output", "-o", help="Output directory.")],
    model: ModelOption = None,
    conf: ConfOption = None,
    masks: Annotated[bool, Option("--masks", help="Write road, crack and pothole masks.")] = False,
    draw: Annotated[
        bool, Option("--draw", help="Write the images and videos with their boxes drawn.")
    ] = False,
    engine: EngineOption = "auto",
    seconds: Annotated[
        float | None, Option(help="How long to read a live source.", show_default="until Ctrl+C")
    ] = None,
    ray: RayOption = None,
) -> None:
    """Detect damage in every photo or video frame, and write detections.jsonl."""
    reporter = ConsoleReporter()
    summary = roadscope.detect(
        inputs,
        output,
        model=model,
        conf=conf,
        masks=masks,
        draw=draw,
        seconds=seconds,
        ray=ray,
        engine=engine,
        reporter=reporter,
    )
    reporter.log_message(
        f"{summary.pictures:,} images in {summary.seconds:.1f} s on {summary.engine}: "
        f"{format_counts(summary.counts)}.\nWrote {summary.detections_file}"
    )
    exit_if_skipped(summary.skipped, reporter)


def bench(
    model: Annotated[
        Path | None, Argument(help=MODEL_HELP, show_default=DEFAULT_MODEL_NAME)
    ] = None,
    engine: EngineOption = "auto",
    runs: Annotated[int, Option(help="Number of timed runs.")] = 500,
    input_size: Annotated[
        int | None,
        Option(help="Width and height of the input, in pixels.", show_default="the model's"),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Measure a model's latency, frame rate and peak memory at batch size 1."""
    # Imported here so that the other commands, and --help, start without NumPy and OpenCV.
    from roadscope.inference.benchmark import TIMING_CODEC, TIMING_FORMAT_VERSION

    timing = roadscope.bench(model, engine=engine, runs=runs, input_size=input_size)
    encoded_timing = TIMING_CODEC.encode(timing)
    if json:
        print(dumps({"format_version": TIMING_FORMAT_VERSION} | encoded_timing, indent=2))
    else:
        print_table("Timing at batch size 1", ("", ""), encoded_timing.items())
