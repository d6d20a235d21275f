"""Kill `survey`, `train`, `study` and `review` at random times, and check that they recover.

Each command is killed repeatedly and then runs to completion. Its results must equal those of an
uninterrupted run.
"""

import argparse
import csv
import json
import random
import re
import shutil
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from roadscope.geometry.camera import Camera
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import create_damaged_drive
from roadscope.simulation.renderer import Renderer, render_video
from roadscope.studies.smoke_data import prepare_smoke_study
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.store import read_survey_file

from processes import ROADSCOPE_COMMAND, WORK_DIRECTORY_HELP, run_command

KILL_COUNTS = {"survey": 18, "train": 8, "study": 6, "review": 18}
TIMING_COLUMNS = ("minutes", "train_minutes", "latency_ms")


def read_comparable_content(path: Path) -> object:
    """Return the bytes of `path`, or the rows of a CSV file without `TIMING_COLUMNS`."""
    if path.suffix != ".csv":
        return path.read_bytes()
    with path.open(newline="") as file:
        return [
            {column: value for column, value in row.items() if column not in TIMING_COLUMNS}
            for row in csv.DictReader(file)
        ]


def check_command_recovery(
    name: str, arguments: list[object], result_files: list[str], work_directory: Path
) -> None:
    """Kill and rerun the command `name`, and compare the `result_files` of each completed run.

    After a run completes, its output is removed, so that the next run starts from the beginning.
    """
    command = [*ROADSCOPE_COMMAND, name, *map(str, arguments), "-o"]
    output_directory = work_directory / name
    reference_directory = work_directory / f"{name}-reference"
    start_time_s = time.perf_counter()
    run_command([*command, reference_directory.name], work_directory)
    duration_s = time.perf_counter() - start_time_s
    kill_count = completed_count = 0
    while kill_count < KILL_COUNTS[name] or output_directory.exists():
        timeout_s = random.uniform(0.2, 1) * duration_s if kill_count < KILL_COUNTS[name] else None
        with subprocess.Popen(
            [*command, name], cwd=work_directory, stderr=subprocess.PIPE, stdout=subprocess.PIPE
        ) as process:
            try:
                process.communicate(timeout=timeout_s)
            except subprocess.TimeoutExpired:
                process.kill()
                kill_count += 1
                continue
        assert process.returncode == 0, name
        for file_name in result_files:
            expected = read_comparable_content(reference_directory / file_name)
            assert read_comparable_content(output_directory / file_name) == expected
        shutil.rmtree(output_directory)
        completed_count += 1
    print(
        f"{name}: {kill_count} kills; all {completed_count} reruns equal the uninterrupted run",
        flush=True,
    )


def post_random_decision(url: str, defect_ids: list[str]) -> None:
    verdict = random.choice(["accepted", "rejected"])
    body = json.dumps({"frame": 0, "verdict": verdict, "defect": random.choice(defect_ids)})
    urlopen(Request(f"{url}decide", body.encode(), {"Content-Type": "application/json"})).read()


def check_review_recovery(survey_directory: Path) -> None:
    """Kill the review server while it records decisions. No acknowledged decision may be lost."""
    defect_ids = [defect.id for defect in read_survey_file(survey_directory).survey.defects]
    command = [*ROADSCOPE_COMMAND, "review", str(survey_directory), "--no-browser"]
    acknowledged_count = 0
    for kill_count in range(1, KILL_COUNTS["review"] + 1):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            assert server.stderr
            (url,) = re.findall(r"http://\S+/", server.stderr.readline())
            threading.Timer(random.uniform(0.05, 0.4), server.kill).start()
            with suppress(OSError, HTTPException):
                while True:
                    post_random_decision(url, defect_ids)
                    acknowledged_count += 1
        survey_file = read_survey_file(survey_directory)
        decisions = survey_file.review.decisions
        # Each kill can leave one decision that was stored but not acknowledged.
        assert acknowledged_count <= len(decisions) <= acknowledged_count + kill_count
        verdicts = dict.fromkeys(defect_ids) | {d.defect_id: d.verdict for d in decisions}
        expected = {key: verdict for key, verdict in verdicts.items() if verdict != "rejected"}
        assert {defect.id: defect.review for defect in survey_file.survey.defects} == expected
        with closing(sqlite3.connect(SurveyPaths(survey_directory).geopackage)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    print(
        f"review: {KILL_COUNTS['review']} kills; "
        f"all {acknowledged_count} acknowledged decisions were stored"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path, help=WORK_DIRECTORY_HELP)
    work_directory = parser.parse_args().work_directory.resolve() / "crash-recovery"
    shutil.rmtree(work_directory, ignore_errors=True)
    clips_directory = work_directory / "clips"
    clips_directory.mkdir(parents=True)
    drive = create_damaged_drive(130, gap_m=6, camera=Camera((640, 360), 1.5, 11, 75))
    renderer = Renderer(drive)
    for start_s in (0, 3, 6):
        render_video(renderer, clips_directory / f"{start_s}.mp4", span_s=(start_s, start_s + 3))
    write_gpx(drive.simulate_fixes(), clips_directory / "log.gpx")
    survey_files = ["defects.csv", "segments.csv", "report.html"]
    check_command_recovery("survey", ["clips", "--conf", 0.1], survey_files, work_directory)
    check_review_recovery(work_directory / "survey-reference")
    (dataset,), _ = prepare_smoke_study("fusion", work_directory)
    train_options = ["--scratch", "--backbone", "test_resnet", "--input-size", 96, "--epochs", 8]
    check_command_recovery("train", [dataset, *train_options], ["history.csv"], work_directory)
    study_arguments = ["fusion", "--smoke", "--epochs", 3]
    check_command_recovery("study", study_arguments, ["results.csv"], work_directory)


if __name__ == "__main__":
    main()
