"""Accuracy of `survey` against the ground truth of simulated drives that no test or demo uses."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import roadscope
from roadscope.geometry.camera import Camera
from roadscope.labels import DAMAGE_LABELS
from roadscope.simulation.drive import write_gpx
from roadscope.simulation.ground_truth import (
    SurveyAccuracy,
    compare_to_ground_truth,
    create_damaged_drive,
    simulate_recording,
)
from roadscope.simulation.renderer import Renderer, render_video
from roadscope.surveying.assembly import assemble_survey
from roadscope.surveying.structures.options import Rating

SEEDS = range(100, 110)
CAMERAS = [
    Camera((1280, 720), 1.25, 4, 90),
    Camera((1280, 720), 1.4, 12, 70),
    Camera((1280, 720), 2.0, 22, 80),
]
QUANTILES = [0.5, 0.95, 1]


class DriveResult(NamedTuple):
    accuracy: SurveyAccuracy
    true_defect_count: int


def evaluate_with_true_detections(seed: int, drift_m: float) -> DriveResult:
    """Survey 900 m of curves with a stop and a U-turn, from ground-truth detections.

    If the GPS drift `drift_m` is not 0, the drive also has a tunnel and a second pass.
    """
    drive = create_damaged_drive(900, seed, stops=[(200, 20)], u_turn=True)
    gaps_s = [(58, 70)] if drift_m else []
    recordings = [simulate_recording(drive, drive.simulate_fixes(drift_m, gaps_s, seed))]
    if drift_m:
        start_time = drive.start_time + timedelta(hours=1)
        second_drive = replace(drive, u_turn=False, stops=[], start_time=start_time)
        fixes = second_drive.simulate_fixes(drift_m, seed=seed + 100)
        recordings.append(simulate_recording(second_drive, fixes, "again.mp4"))
    survey = assemble_survey(recordings, rating=Rating(), model_classes=DAMAGE_LABELS).survey
    accuracy = compare_to_ground_truth(survey.defects, drive.road, 1 + 2.5 * drift_m)
    return DriveResult(accuracy, len(drive.road.defects))


def evaluate_end_to_end(seed: int, camera: Camera) -> DriveResult:
    """Render 300 m, and survey it with the default model, given only the field of view."""
    drive = create_damaged_drive(300, seed, gap_m=8, camera=camera)
    with TemporaryDirectory() as directory:
        video_path = Path(directory, "drive.mp4")
        render_video(Renderer(drive, seed), video_path)
        write_gpx(drive.simulate_fixes(), video_path.with_suffix(".gpx"))
        priors = {"hfov_deg": camera.hfov_deg}
        survey = roadscope.survey(video_path, Path(directory, "out"), camera=priors)
    (estimated_camera,) = survey.cameras.values()
    print(
        f"  pitch {camera.pitch_deg}° estimated as {estimated_camera.pitch_deg:.1f}°, "
        f"height {camera.height_m} m as {estimated_camera.height_m:.2f} m"
    )
    accuracy = compare_to_ground_truth(survey.defects, drive.road, 2)
    return DriveResult(accuracy, len(drive.road.defects))


def print_accuracy(title: str, results: list[DriveResult]) -> None:
    accuracies = [result.accuracy for result in results]
    defect_counts = [result.true_defect_count for result in results]
    unique_fractions = [accuracy.unique_fraction for accuracy in accuracies]
    duplicate_fractions = [accuracy.duplicate_fraction for accuracy in accuracies]
    position_errors_m = np.concatenate([accuracy.position_errors_m for accuracy in accuracies])
    length_errors = np.concatenate([accuracy.relative_length_errors for accuracy in accuracies])
    print(
        f"{title}: {sum(defect_counts)} defects, "
        f"{np.average(unique_fractions, weights=defect_counts):.1%} recorded once "
        f"(worst drive {min(unique_fractions):.1%}), "
        f"{np.average(duplicate_fractions, weights=defect_counts):.1%} duplicated, "
        f"{sum(accuracy.spurious_count for accuracy in accuracies)} spurious\n"
        "  median, 95th percentile and maximum error: "
        f"position {np.quantile(position_errors_m, QUANTILES).round(2)} m, "
        f"length {(100 * np.quantile(length_errors, QUANTILES)).round()} %"
    )


def main() -> None:
    for title, drift_m in (("clean track", 0), ("3 m of drift", 3)):
        results = [evaluate_with_true_detections(seed, drift_m) for seed in SEEDS]
        print_accuracy(f"True detections, {title}", results)
    print_accuracy("Default model", list(map(evaluate_end_to_end, SEEDS, CAMERAS, strict=False)))


if __name__ == "__main__":
    main()
