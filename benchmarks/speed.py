"""Time the bundled models against Ultralytics: `road-small` against YOLO11n and YOLO26n at 384×640,
and `road-base`, if it is bundled, against YOLO11s at 480×864.

The processes run interleaved, and the median of the repeats is reported. Each runs on a short and a
long input, and the difference gives its frame rate without start-up time.
"""

import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

import roadscope
from roadscope.inference.bundled import BUNDLED_MODEL_NAMES
from roadscope.inference.engines.base import BOX_OUTPUTS, get_output_names
from roadscope.inference.engines.telemetry import import_openvino
from roadscope.inference.preprocess import compute_input_shape

from processes import BASELINE_SCRIPT, ROADSCOPE_COMMAND, parse_comparison_arguments, time_command
from recordings import FRAME_RATE, FRAME_SIZE, create_photos, create_video

type Command = list[object]  # The input's path is appended as the last argument.


class Comparison(NamedTuple):
    model_name: str
    peer_names: tuple[str, ...]
    peer_shape: tuple[int, int]  # height, width


SMALL_COMPARISON = Comparison("road-small", ("yolo11n", "yolo26n"), (384, 640))
BASE_COMPARISON = Comparison("road-base", ("yolo11s",), (480, 864))
COMPARISONS = [
    comparison
    for comparison in (SMALL_COMPARISON, BASE_COMPARISON)
    if comparison.model_name in BUNDLED_MODEL_NAMES
]
DECODE_PROGRAM = """
import av, sys
container = av.open(sys.argv[1])
container.streams.video[0].thread_type = "AUTO"
for frame in container.decode(video=0): pass
"""
NETWORK_ROUND_COUNT, NETWORK_RUNS_PER_ROUND = 10, 40
LABEL_WIDTH = 36


def get_export_name(peer_name: str) -> str:
    """Return the name of the directory to which Ultralytics exports `peer_name` in INT8."""
    return f"{peer_name}_int8_openvino_model"


def build_roadscope_command(command_name: str, model_name: str) -> Command:
    return [*ROADSCOPE_COMMAND, command_name, "--model", model_name, "-o", "out"]


def build_detect_commands(comparison: Comparison, baseline: Command) -> dict[str, Command]:
    """Return the detection command of each model, by label. `baseline` runs the peers' script."""
    model_name, peer_names, peer_shape = comparison
    peer_command = [*baseline, "detect", *peer_shape]
    commands = {
        model_name: build_roadscope_command("detect", model_name),
        f"{peer_names[0]} as installed": [*peer_command, f"{peer_names[0]}.pt"],
    }
    for name in peer_names:
        commands[f"{name} OpenVINO INT8"] = [*peer_command, get_export_name(name)]
    return commands


def time_processes(
    title: str,
    commands: dict[str, Command],
    inputs: Sequence[Path],
    extra_frame_count: int,
    repeat_count: int,
) -> None:
    """Print the frame rate of each command. `inputs` are two, `extra_frame_count` frames apart."""
    frame_rates, short_durations_s = defaultdict(list), defaultdict(list)
    for _ in range(repeat_count):
        for label, command in commands.items():
            short_s, long_s = (time_command([*command, path], path.parent) for path in inputs)
            frame_rates[label].append(extra_frame_count / (long_s - short_s))
            short_durations_s[label].append(short_s)
    print(title)
    for label, rates in frame_rates.items():
        print(
            f"  {label:{LABEL_WIDTH}}{median(rates):5.0f} frames/s "
            f"({min(rates):.0f} to {max(rates):.0f}); "
            f"the short input takes {median(short_durations_s[label]):.2f} s",
            flush=True,
        )


def time_networks(comparison: Comparison, work_directory: Path) -> None:
    """Print the latency of each network on a 16:9 frame, on all cores, without other processing."""
    model = roadscope.load_model(comparison.model_name, workers=1)
    width, height = compute_input_shape(FRAME_SIZE, model.info.input_size)
    run_model = partial(model.engine.run, np.zeros((height, width, 3), np.uint8))
    label = f"{comparison.model_name}, {height}×{width}"
    networks: dict[str, Callable[[], object]] = {
        label: partial(run_model, BOX_OUTPUTS),
        f"{label}, with masks": partial(run_model, get_output_names(model.info)),
    }
    peer_height, peer_width = comparison.peer_shape
    for name in comparison.peer_names:
        peer_path = work_directory / get_export_name(name) / f"{name}.xml"
        request = import_openvino().Core().compile_model(peer_path, "CPU").create_infer_request()
        networks[f"{name} OpenVINO INT8, {peer_height}×{peer_width}"] = request.infer
    latencies_s = defaultdict(list)
    for _ in range(NETWORK_ROUND_COUNT):
        for label, run_network in networks.items():
            for _ in range(NETWORK_RUNS_PER_ROUND):
                start_time_s = time.perf_counter()
                run_network()
                latencies_s[label].append(time.perf_counter() - start_time_s)
    print("The network alone")
    for label, values_s in latencies_s.items():
        print(f"  {label:{LABEL_WIDTH}}{1000 * median(values_s):5.2f} ms", flush=True)


def main() -> None:
    arguments = parse_comparison_arguments(__doc__)
    work_directory, repeat_count = arguments.work_directory.resolve(), arguments.repeats
    baseline = [arguments.peer_python.absolute(), BASELINE_SCRIPT]
    photos = [create_photos(work_directory, count) for count in (1, 301)]
    detect_videos = [create_video(work_directory, duration_s) for duration_s in (1, 11)]
    survey_videos = [create_video(work_directory, duration_s) for duration_s in (5, 65)]
    for comparison in COMPARISONS:
        for name in comparison.peer_names:
            if not (work_directory / get_export_name(name)).exists():
                command = [*baseline, "prepare", *comparison.peer_shape, name, work_directory]
                time_command(command, work_directory)
        time_networks(comparison, work_directory)
        commands = build_detect_commands(comparison, baseline)
        time_processes("detect, 1080p JPEG photos", commands, photos, 300, repeat_count)
    commands = build_detect_commands(SMALL_COMPARISON, baseline)
    time_processes("detect, 1080p30 H.264", commands, detect_videos, 10 * FRAME_RATE, repeat_count)
    commands = {name: build_roadscope_command("survey", name) for name, *_ in COMPARISONS}
    commands["decoding alone"] = [sys.executable, "-c", DECODE_PROGRAM]
    time_processes(
        "survey, 1080p30 H.264 at 50 km/h", commands, survey_videos, 60 * FRAME_RATE, repeat_count
    )


if __name__ == "__main__":
    main()
