"""The `review` and `export-labels` commands."""

import signal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import roadscope
from roadscope.cli.console import ConsoleReporter
from roadscope.cli.options import SourcesOption

SurveyArgument = Annotated[Path, Argument(help="Directory that `survey` wrote.")]


def review(
    survey: SurveyArgument,
    port: Annotated[int, Option(help="Port of the local server.", show_default="a free port")] = 0,
    browser: Annotated[bool, Option(help="Open the review page in a browser.")] = True,
    sources: SourcesOption = None,
) -> None:
    """Review a survey in the browser: accept, reject, reclassify, correct and add defects."""
    # Handle SIGTERM as Ctrl+C, so that pending tables are written before the process exits.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    roadscope.review(
        survey, port=port, browser=browser, sources=sources, reporter=ConsoleReporter()
    )


def export_labels(
    survey: SurveyArgument,
    output: Annotated[Path, Option("--output", "-o", help="New directory for the dataset.")],
    format: Annotated[str, Option(help="Dataset format: coco, yolo or voc.")] = "coco",
    sources: SourcesOption = None,
) -> None:
    """Write a survey's reviewed frames and boxes as a dataset."""
    reporter = ConsoleReporter()
    frame_counts = roadscope.export_labels(
        survey, output, format=format.lower(), sources=sources, reporter=reporter
    )
    counts_text = " and ".join(f"{count:,} {split}" for split, count in frame_counts.items())
    reporter.log_message(f"Wrote {counts_text} frames to {output}")
