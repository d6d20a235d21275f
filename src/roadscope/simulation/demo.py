"""`survey --demo`: a survey of a simulated drive."""

from pathlib import Path
from typing import Any

import numpy as np

from roadscope.geometry.camera import Camera
from roadscope.simulation.drive import Drive, write_gpx
from roadscope.simulation.renderer import Renderer, render_video
from roadscope.simulation.road import Road, scatter_defects
from roadscope.surveying.pipeline import survey
from roadscope.surveying.structures.records import Survey
from roadscope.utils.files import (
    PathLike,
    create_generated_directory,
    lock_directory,
    write_atomically,
)
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_DAMAGED_SECTIONS_M = ((105, 195, 14), (200, 298, 3), (325, 390, 22))  # from, to, mean gap


def create_demo_drive() -> Drive:
    """Return a 400 m drive over road with no, moderate, severe and then light damage."""
    rng = np.random.default_rng(4)
    defects = [
        defect for section in _DAMAGED_SECTIONS_M for defect in scatter_defects(*section, rng)
    ]
    camera = Camera((960, 540), height_m=1.35, pitch_deg=12, hfov_deg=70)
    return Drive(Road(400, defects=defects), camera, speed_m_s=13)


def demo(output: PathLike, *, reporter: Reporter = SILENT_REPORTER, **options: Any) -> Survey:
    """Render a simulated drive into `output` and survey it. `options` are passed to `survey`."""
    output_directory, drive = Path(output), create_demo_drive()
    with lock_directory(output_directory):
        video_path = create_generated_directory(output_directory / "simulated-drive") / "drive.mp4"
        write_gpx(drive.simulate_fixes(drift_m=1), video_path.with_suffix(".gpx"))
        if not video_path.exists():
            with write_atomically(video_path) as temporary_path:
                render_video(Renderer(drive), temporary_path, reporter=reporter)
    camera = {"hfov_deg": drive.camera.hfov_deg}
    return survey(
        video_path, output_directory, camera=camera, simulated=True, reporter=reporter, **options
    )
