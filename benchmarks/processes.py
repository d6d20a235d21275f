"""Running and timing subprocesses, with their network access turned off."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

ROADSCOPE_COMMAND = [sys.executable, "-m", "roadscope"]
BASELINE_SCRIPT = Path(__file__).with_name("ultralytics_baseline.py")
WORK_DIRECTORY_HELP = "directory in which the inputs are generated and cached"


def build_comparison_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("peer_python", type=Path, help="Python of an environment with ultralytics")
    parser.add_argument("work_directory", type=Path, help=WORK_DIRECTORY_HELP)
    return parser


def parse_comparison_arguments(description: str | None) -> argparse.Namespace:
    parser = build_comparison_parser(description)
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def run_command(command: Sequence[object], work_directory: Path) -> str:
    """Run `command` in `work_directory` and return its standard output, or exit if it fails."""
    # CI=true disables the telemetry of Ultralytics and of its dependencies.
    offline_variables = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "0", "CI": "true"}
    environment = os.environ | offline_variables | {"YOLO_CONFIG_DIR": str(work_directory)}
    process = subprocess.run(
        list(map(str, command)), cwd=work_directory, env=environment, capture_output=True, text=True
    )
    if process.returncode:
        sys.exit(process.stdout + process.stderr)
    return process.stdout


def time_command(command: Sequence[object], work_directory: Path) -> float:
    """Return the wall time of `command` in seconds. Its output directory `out` is removed first."""
    shutil.rmtree(work_directory / "out", ignore_errors=True)
    start_time_s = time.perf_counter()
    run_command(command, work_directory)
    return time.perf_counter() - start_time_s
