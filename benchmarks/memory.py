"""Peak memory of `survey` on one 1080p clip of each given duration. Linux only."""

import argparse
import os
import shutil
import subprocess
import time
from pathlib import Path

from processes import ROADSCOPE_COMMAND, WORK_DIRECTORY_HELP
from recordings import create_video


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, help=f"{WORK_DIRECTORY_HELP}: 7 GB per hour")
    parser.add_argument("--minutes", type=int, nargs="+", default=[6, 60])
    arguments = parser.parse_args()
    for minutes in arguments.minutes:
        video_path = create_video(arguments.work_directory, 60 * minutes)
        output_directory = arguments.work_directory / f"survey-{minutes}"
        shutil.rmtree(output_directory, ignore_errors=True)
        start_time_s = time.perf_counter()
        process = subprocess.Popen(
            [*ROADSCOPE_COMMAND, "survey", video_path, "-o", output_directory]
        )
        _, status, usage = os.wait4(process.pid, 0)
        duration_s = time.perf_counter() - start_time_s
        peak_memory_mb = usage.ru_maxrss * 1024 / 1e6
        print(f"{minutes} min: {peak_memory_mb:.0f} MB, {duration_s:.0f} s, status {status}")


if __name__ == "__main__":
    main()
