"""`detect`, which writes its results to a directory, and `predict`, which yields them."""

import json
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roadscope.detecting.stream import FrameJob, FrameResult, create_jobs, run_jobs
from roadscope.detecting.writers import ImageWriter
from roadscope.errors import RoadscopeError, SkippedInput
from roadscope.inference.loader import DEFAULT_ENGINE, resolve_model
from roadscope.inference.model import Model
from roadscope.inference.ray_cluster import open_cluster
from roadscope.media.discovery import (
    InputFiles,
    build_no_input_error,
    find_inputs,
    is_system_file,
    is_video,
)
from roadscope.media.live import LiveSource, is_live_source
from roadscope.media.range_image import is_range_image
from roadscope.utils.files import PathLike, lock_directory, to_paths, write_atomically
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_DETECTIONS_FILE = "detections.jsonl"
_PHOTOS_PER_TASK = 200
_LINE_BUFFERING, _DEFAULT_BUFFERING = 1, -1


@dataclass
class DetectSummary:
    """The result of `detect`."""

    detections_file: Path
    engine: str
    pictures: int = 0  # number of photos and video frames processed
    counts: Counter[str] = field(default_factory=Counter)  # detections or categories, by label
    skipped: list[SkippedInput] = field(default_factory=list)
    seconds: float = 0.0


class _OutputLine(NamedTuple):
    """A line of `detections.jsonl`, with the values that the summary and the progress bar need."""

    text: str
    labels: list[str]
    source: str | None
    progress: float


def detect(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    model: PathLike | Model | None = None,
    conf: float | None = None,
    masks: bool = False,
    draw: bool = False,
    engine: str = DEFAULT_ENGINE,
    seconds: float | None = None,
    ray: str | None = None,
    reporter: Reporter = SILENT_REPORTER,
) -> DetectSummary:
    """Run `model` on photos, videos and directories, and write `detections.jsonl` in `output`.

    `inputs` can instead be one live source, which is read for `seconds` or until interrupted.
    `conf` replaces the model's per-class score thresholds. `masks` and `draw` also write masks and
    annotated images. `ray` is the address of a Ray cluster. Unreadable inputs are listed in the
    result's `skipped`; `RoadscopeError` is raised if no input is readable.
    """
    start_time_s = time.perf_counter()
    output_directory = Path(output)
    live_source = _parse_live_source(inputs)
    _check_live_options(live_source, seconds, ray)
    input_files = InputFiles() if live_source else find_inputs(to_paths(inputs))
    model = resolve_model(model, engine, conf, workers=1 if live_source else None)
    paths = _exclude_range_images(input_files.files, model)
    detections_path = output_directory / _DETECTIONS_FILE
    summary = DetectSummary(detections_path, model.engine.name, skipped=input_files.skipped)
    source_indices = {path.as_posix(): index for index, path in enumerate(paths)}
    with ExitStack() as stack:
        stack.enter_context(lock_directory(output_directory))
        writer = ImageWriter(output_directory, paths, masks or model.info.task == "segment", draw)
        if live_source:
            lines = _start_live_detection(model, live_source, seconds, conf, writer)
            # Written in place, line by line, so that other programs can follow the file.
            write_path, buffering = detections_path, _LINE_BUFFERING
        else:
            write_path = stack.enter_context(write_atomically(detections_path))
            buffering = _DEFAULT_BUFFERING
            if cluster := stack.enter_context(open_cluster(ray, model, engine)):
                run_task = partial(_detect_in_files, conf=conf, writer=writer)
                lines = chain.from_iterable(cluster.map(run_task, _split_into_tasks(paths)))
            else:
                lines = _iterate_output_lines(model, create_jobs(paths, model), conf, writer)
        with (
            write_path.open("w", buffering, "utf-8", newline="\n") as file,
            reporter.track_progress("Detecting", len(source_indices) or seconds or 1) as bar,
            closing(writer),
            suppress(KeyboardInterrupt) if live_source else nullcontext(),  # ends a live run
        ):
            for line in lines:
                if isinstance(line, SkippedInput):
                    summary.skipped.append(line)
                    continue
                file.write(line.text)
                summary.pictures += 1
                summary.counts.update(line.labels)
                completed = source_indices.get(line.source or "", 0) + line.progress
                bar.update_progress(completed, f"{summary.pictures:,} images")
        if not summary.pictures:
            raise build_no_input_error(summary.skipped)
    summary.seconds = time.perf_counter() - start_time_s
    return summary


def predict(
    inputs: PathLike | np.ndarray | Iterable[PathLike | np.ndarray],
    *,
    model: PathLike | Model | None = None,
    conf: float | None = None,
    masks: bool = False,
    engine: str = DEFAULT_ENGINE,
) -> Iterator[FrameResult]:
    """Yield a `FrameResult` for each photo, video frame or array of `inputs`, in order.

    An array is uint8 RGB, of shape (H, W, 3) or (N, H, W, 3). Nothing is written. An unreadable
    input raises `RoadscopeError` after the results of the inputs before it have been yielded.
    """
    live_source = _parse_live_source(inputs)
    model = resolve_model(model, engine, conf, workers=1 if live_source else None)
    jobs = create_jobs([live_source] if live_source else _expand_inputs(inputs, model), model)
    results = run_jobs(jobs, model, conf, masks, lambda result, _: result, prefetch=not live_source)
    for result in results:
        if isinstance(result, SkippedInput):
            raise RoadscopeError(f"{result.source}: {result.reason}")
        yield result


def _parse_live_source(inputs: object) -> LiveSource | None:
    """Return the live source that `inputs` names, or None if `inputs` are files or arrays."""
    items = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    if not any(map(is_live_source, items)):
        return None
    if len(items) > 1:
        raise RoadscopeError(
            f"A live source never ends, so it must be the only input; got {len(items)} inputs."
        )
    return LiveSource(str(items[0]))


def _check_live_options(
    live_source: LiveSource | None, seconds: float | None, ray: str | None
) -> None:
    if live_source and ray:
        raise RoadscopeError("ray (--ray) applies only to files, but the input is a live source.")
    if seconds is None:
        return
    if not live_source:
        raise RoadscopeError(
            "seconds (--seconds) applies only to a live source, but the inputs are files."
        )
    if not seconds > 0:
        raise RoadscopeError(f"seconds (--seconds) must be greater than 0, got {seconds:g}.")


def _exclude_range_images(paths: list[Path], model: Model) -> list[Path]:
    """Return `paths` without range images, if `model` reads each of them with its photo."""
    if model.info.inputs == "photo":
        return paths
    return [path for path in paths if not is_range_image(path)]


def _expand_inputs(
    inputs: PathLike | np.ndarray | Iterable[PathLike | np.ndarray], model: Model
) -> Iterator[Path | np.ndarray]:
    """Yield the files and (H, W, 3) arrays in `inputs`, consuming iterables lazily."""
    if isinstance(inputs, np.ndarray):
        yield from inputs if inputs.ndim == 4 else [inputs]
    elif isinstance(inputs, Iterable) and not isinstance(inputs, str):
        for item in inputs:
            yield from _expand_inputs(item, model)
    elif not is_system_file(Path(inputs)):
        yield from _exclude_range_images(find_inputs([Path(inputs)]).files, model)


def _start_live_detection(
    model: Model,
    source: LiveSource,
    duration_s: float | None,
    conf: float | None,
    writer: ImageWriter,
) -> Iterator[_OutputLine | SkippedInput]:
    """Process the first frame of `source`, and return an iterator over all its output lines.

    A source that yields no frame raises here, before a previous `detections.jsonl` is replaced.
    """
    jobs = create_jobs([source], model, duration_s)
    lines = _iterate_output_lines(model, jobs, conf, writer, prefetch=False)
    first_line = next(lines)
    if isinstance(first_line, SkippedInput):
        raise build_no_input_error([first_line])
    return chain([first_line], lines)


def _iterate_output_lines(
    model: Model,
    jobs: Iterable[FrameJob | SkippedInput],
    conf: float | None,
    writer: ImageWriter,
    prefetch: bool = True,
) -> Iterator[_OutputLine | SkippedInput]:
    """Run `jobs`, write their images with `writer`, and yield their lines in order."""
    for output in run_jobs(jobs, model, conf, writer.has_masks, writer.write_images, prefetch):
        if isinstance(output, SkippedInput):
            yield output
            continue
        result, mask_file, drawn_frame = output
        if drawn_frame is not None:
            writer.write_video_frame(result, drawn_frame)
        labels = [detection.label for detection in result.detections] + list(result.categories)[:1]
        text = json.dumps(result.to_record(mask_file)) + "\n"
        yield _OutputLine(text, labels, result.source, result.share_done)


def _split_into_tasks(paths: list[Path]) -> Iterator[Sequence[Path]]:
    """Yield the files of each cluster task: one video, or up to `_PHOTOS_PER_TASK` photos."""
    for is_video_group, group in groupby(paths, is_video):
        yield from batched(group, 1 if is_video_group else _PHOTOS_PER_TASK, strict=False)


def _detect_in_files(
    model: Model, paths: Sequence[Path], conf: float | None, writer: ImageWriter
) -> list[_OutputLine | SkippedInput]:
    """Return the output lines of `paths`. This runs on a cluster's worker."""
    with closing(writer):
        return list(_iterate_output_lines(model, create_jobs(paths, model), conf, writer))
