"""Training throughput against Ultralytics, with the same network, images, input size and batch."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

import roadscope
from roadscope.geometry.camera import Camera
from roadscope.media.image_file import save_image
from roadscope.simulation.ground_truth import create_damaged_drive
from roadscope.simulation.renderer import Renderer
from roadscope.training.hardware import configure_malloc
from roadscope.utils.progress import ProgressBar, Reporter

from processes import BASELINE_SCRIPT, parse_comparison_arguments, run_command
from yolo_layout import write_labels, write_manifest

INPUT_SIZE = 320
BATCH_SIZE = 16
IMAGE_SIZE = (512, 512)
WARMUP_STEP_COUNT, STEP_COUNT = 4, 10


class StepTimer(Reporter, ProgressBar):
    """Prints the end times of the first `STEP_COUNT` training steps, and exits."""

    def __init__(self) -> None:
        self.end_times_s: list[float] = []

    @contextmanager
    def track_progress(self, title: str, total: float) -> Iterator[ProgressBar]:
        yield self

    def update_progress(self, completed: float, note: str = "") -> None:
        self.end_times_s.append(time.perf_counter())
        if len(self.end_times_s) == STEP_COUNT:
            print("end_times", *self.end_times_s)
            sys.exit()


def time_training_steps(preset: str, manifest_path: str) -> None:
    configure_malloc("cpu")  # as `roadscope train` does
    with TemporaryDirectory() as run_directory:
        roadscope.train(
            manifest_path,
            output=run_directory,
            preset=preset,
            input_size=INPUT_SIZE,
            device="cpu",
            reporter=StepTimer(),
        )


def create_dataset(work_directory: Path) -> Path:
    """Render a YOLO dataset unless it exists, and return the path of its `data.yaml`."""
    root = work_directory / "training"
    if not (root / "data.yaml").exists():
        drive = create_damaged_drive(200, gap_m=2, camera=Camera(IMAGE_SIZE, 1.4, 30, 70))
        renderer = Renderer(drive)
        image_count = BATCH_SIZE * (STEP_COUNT + 1)
        for index, time_s in enumerate(np.linspace(0, drive.duration_s, image_count)):
            image_path = root / "images" / f"{index}.jpg"
            save_image(renderer.render_frame(time_s), image_path)
            write_labels(image_path, IMAGE_SIZE, drive.get_true_detections(time_s))
        write_manifest(root, train="images", val="images")
    return root / "data.yaml"


def main() -> None:
    arguments = parse_comparison_arguments(__doc__)
    work_directory = arguments.work_directory.resolve()
    manifest_path = create_dataset(work_directory)
    baseline = [arguments.peer_python.absolute(), BASELINE_SCRIPT]
    throughputs = defaultdict(list)
    for preset in ("yolo11n", "yolov8s") * arguments.repeats:
        commands = {
            "roadscope": [sys.executable, Path(__file__).resolve(), "steps", preset, manifest_path],
            "peer": [*baseline, "steps", preset, manifest_path, INPUT_SIZE, STEP_COUNT],
        }
        for tool_name, command in commands.items():
            _, _, output = run_command(command, work_directory).rpartition("end_times")
            end_times_s = list(map(float, output.split()[:STEP_COUNT]))
            duration_s = end_times_s[-1] - end_times_s[WARMUP_STEP_COUNT - 1]
            image_count = BATCH_SIZE * (STEP_COUNT - WARMUP_STEP_COUNT)
            throughputs[preset, tool_name].append(image_count / duration_s)
    print(f"Training at {INPUT_SIZE} px on {os.process_cpu_count()} cores, in images/s")
    for (preset, tool_name), rates in throughputs.items():
        print(
            f"  {preset:9}{tool_name:11}{median(rates):5.1f} ({min(rates):.1f} to {max(rates):.1f})"
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["steps"]:
        time_training_steps(*sys.argv[2:])
    else:
        main()
