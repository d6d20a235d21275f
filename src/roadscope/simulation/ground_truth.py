"""Simulating perfect detections, and comparing a survey with a drive's ground truth."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from roadscope.gps.track import Fix, Track
from roadscope.gps.trajectory import Trajectory
from roadscope.labels import TRANSVERSE_CRACK
from roadscope.simulation.drive import Drive
from roadscope.simulation.road import Road, scatter_defects
from roadscope.surveying.observation.frame_sampler import FrameSampler
from roadscope.surveying.structures.observations import Frame, Observation, Recording
from roadscope.surveying.structures.records import Defect
from roadscope.utils.association import match_greedily

_UNDAMAGED_END_M = 15
_FRAME_RATE = 30


def create_damaged_drive(
    length_m: float, seed: int = 0, gap_m: float = 12, **options: Any
) -> Drive:
    """Return a drive over random defects, on average `gap_m` apart. `options` go to `Drive`.

    With `u_turn`, the other lane has defects too, at twice the gap.
    """
    rng = np.random.default_rng(seed)
    from_m, to_m = _UNDAMAGED_END_M, length_m - _UNDAMAGED_END_M
    defects = scatter_defects(from_m, to_m, gap_m, rng)
    if options.get("u_turn"):
        defects += scatter_defects(from_m, to_m, 2 * gap_m, rng, lane=-1)
    return Drive(Road(length_m, defects=defects), **options)


def simulate_recording(
    drive: Drive,
    fixes: Sequence[Fix] = (),
    source: str = "drive.mp4",
    span_s: tuple[float, float] | None = None,
) -> Recording:
    """Return a perfect model's recording of `drive`, or of its (start, end) `span_s`.

    No image is rendered, so frames in a gap of `fixes`, which need visual odometry, are skipped.
    """
    first_s, last_s = span_s or (0, drive.duration_s)
    start_s, duration_s = drive.start_time.timestamp() + first_s, last_s - first_s
    trajectory = Trajectory(Track.from_fixes(fixes or drive.simulate_fixes()), start_s, duration_s)
    # The sampler reads only the time of a frame that has a GPS position.
    stub_frames: Any = (
        SimpleNamespace(time_s=time_s)
        for time_s in np.arange(0, duration_s, 1 / _FRAME_RATE).tolist()
        if trajectory.get_position(time_s)
    )
    frames = []
    for stub_frame, pose in FrameSampler(drive.camera, trajectory).sample_frames(stub_frames):
        observations = [
            Observation(detection.label, detection.score, detection.box)
            for detection in drive.get_true_detections(first_s + stub_frame.time_s)
        ]
        frames.append(Frame(source, round(stub_frame.time_s, 3), pose, observations))
    return Recording(drive.camera, frames, start_s=start_s, duration_s=duration_s)


@dataclass(frozen=True)
class SurveyAccuracy:
    unique_fraction: float  # of the true defects: those with exactly one record
    duplicate_fraction: float  # of the true defects: those with more than one record
    spurious_count: int  # records that are near no true defect of their label
    position_errors_m: list[float]
    relative_length_errors: list[float]


def compare_to_ground_truth(
    defects: Sequence[Defect], road: Road, tolerance_m: float
) -> SurveyAccuracy:
    """Match `defects` to the true defects of the same label on `road`, nearest first.

    A record can match within `tolerance_m` plus half the true length. An unmatched record within
    that distance is a duplicate, and any other is spurious.
    """
    true_defects = road.defects
    true_points = np.array([road.to_plane(true.along_m, true.across_m) for true in true_defects])
    lon_lat = np.array([(defect.lon, defect.lat) for defect in defects], float).reshape(-1, 2)
    distances_m = np.linalg.norm(road.projection.project(lon_lat)[:, None] - true_points, axis=-1)
    labels = np.array([defect.label for defect in defects])
    distances_m[labels[:, None] != [true.label for true in true_defects]] = np.inf
    is_near = distances_m < tolerance_m + np.array([true.length_m / 2 for true in true_defects])
    candidates = [(index, true_index) for index, true_index in np.argwhere(is_near).tolist()]
    matches = match_greedily(sorted(candidates, key=distances_m.__getitem__))
    unmatched = [index for index in range(len(defects)) if index not in matches]
    duplicated = [int(distances_m[index].argmin()) for index in unmatched if is_near[index].any()]
    record_counts = Counter([*matches.values(), *duplicated]).values()
    true_lengths_m = [
        true.width_m if true.label == TRANSVERSE_CRACK else true.length_m for true in true_defects
    ]
    return SurveyAccuracy(
        unique_fraction=sum(count == 1 for count in record_counts) / len(true_defects),
        duplicate_fraction=sum(count > 1 for count in record_counts) / len(true_defects),
        spurious_count=len(unmatched) - len(duplicated),
        position_errors_m=[float(distances_m[match]) for match in matches.items()],
        relative_length_errors=[
            abs(length_m / true_lengths_m[true_index] - 1)
            for index, true_index in matches.items()
            if (length_m := defects[index].length_m)
        ],
    )
