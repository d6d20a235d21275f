"""The `survey` command."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import roadscope
from roadscope.cli.console import ConsoleReporter, exit_if_skipped, format_counts
from roadscope.cli.options import ConfOption, EngineOption, ModelOption, RayOption
from roadscope.errors import RoadscopeError
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.utils.progress import Reporter

if TYPE_CHECKING:
    from roadscope.surveying.structures.records import Survey

_ROADS_PANEL = "Roads and rating"
_CLOCK_PANEL = "Camera clock"


def survey(
    inputs: Annotated[
        list[Path] | None, Argument(help="Videos, photos, or directories of them.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Survey directory.")] = None,
    demo: Annotated[bool, Option("--demo", help="Simulate a short drive and survey it.")] = False,
    gps: Annotated[
        Path | None,
        Option(
            help="GPS track: a GPX, NMEA, CSV or DJI SRT file.",
            show_default="embedded in the video, or beside it",
        ),
    ] = None,
    roads: Annotated[
        Path | None, Option(help="Road centerlines: GeoPackage, shapefile or GeoJSON.")
    ] = None,
    camera: Annotated[
        Path | None,
        Option(help="TOML file with height_m, pitch_deg or hfov_deg.", show_default="estimated"),
    ] = None,
    model: ModelOption = None,
    conf: ConfOption = None,
    engine: EngineOption = "auto",
    road_id: Annotated[
        str | None,
        Option(help="Field of --roads that holds each road's id.", rich_help_panel=_ROADS_PANEL),
    ] = None,
    roads_crs: Annotated[
        str | None,
        Option(help="CRS of --roads, if the file does not name one.", rich_help_panel=_ROADS_PANEL),
    ] = None,
    rating: Annotated[
        Path | None,
        Option(
            help="TOML file with the segment length and rating thresholds.",
            rich_help_panel=_ROADS_PANEL,
        ),
    ] = None,
    utc_offset: Annotated[
        float | None,
        Option(help="Hours by which the clock is ahead of UTC.", rich_help_panel=_CLOCK_PANEL),
    ] = None,
    clock_marks: Annotated[
        str | None,
        Option(
            help="The moment of a clip that its timestamp refers to: start or end.",
            rich_help_panel=_CLOCK_PANEL,
        ),
    ] = None,
    video_start: Annotated[
        str | None,
        Option(
            help="True time of the first frame, such as 2026-05-04T09:30:00+02:00.",
            rich_help_panel=_CLOCK_PANEL,
        ),
    ] = None,
    time_lapse: Annotated[
        float | None,
        Option(help="Playback speed relative to real time.", rich_help_panel=_CLOCK_PANEL),
    ] = None,
    formats: Annotated[
        list[str] | None, Option("--format", help="Also write geojson, shapefile or xlsx.")
    ] = None,
    replace: Annotated[
        bool,
        Option(
            "--replace",
            help="Allow a rerun that omits inputs or option files of the existing survey.",
        ),
    ] = False,
    ray: RayOption = None,
) -> None:
    """Map road damage: one record per defect, and a condition rating per road segment."""
    reporter = ConsoleReporter()
    if demo and not (inputs or gps or roads or camera):
        output = output or Path("roadscope-demo")
        run_survey = partial(roadscope.demo, output)
    elif inputs and output and not demo:
        run_survey = partial(roadscope.survey, inputs, output, gps=gps, roads=roads, camera=camera)
    else:
        raise RoadscopeError(
            "Expected INPUTS and --output, as in `roadscope survey DCIM -o out`; or --demo alone."
        )
    result = run_survey(
        model=model,
        conf=conf,
        engine=engine,
        road_id=road_id,
        roads_crs=roads_crs,
        rating=rating,
        utc_offset=utc_offset,
        clock_marks=clock_marks,
        video_start=video_start,
        time_lapse=time_lapse,
        formats=[name.strip().lower() for value in formats or [] for name in value.split(",")],
        replace=replace,
        ray=ray,
        reporter=reporter,
    )
    _log_summary(result, reporter)
    reporter.log_message(f"Open {SurveyPaths(output).report}")
    exit_if_skipped(result.remarks.skipped, reporter)


def _log_summary(result: Survey, reporter: Reporter) -> None:
    from roadscope.surveying.reports.caveats import format_caveats

    for caveat in format_caveats(result):
        reporter.log_message(caveat)
    if result.simulated:
        reporter.log_message(
            "This drive is simulated: it shows the outputs, not how accurate the model is."
        )
    defect_counts = Counter(defect.label for defect in result.defects)
    reporter.log_message(f"Defects: {format_counts(defect_counts)}.")
    if asset_counts := Counter(asset.label for asset in result.assets):
        reporter.log_message(f"Assets: {format_counts(asset_counts)}.")
    if condition_counts := Counter(segment.condition for segment in result.segments):
        reporter.log_message(f"Segments: {format_counts(condition_counts)}.")
