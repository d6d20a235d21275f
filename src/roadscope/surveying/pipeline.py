"""The `survey` pipeline: ingest, detect, assemble and write."""

import dataclasses
import os
from collections.abc import Sequence
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from roadscope.calibration.priors import CameraPriors
from roadscope.config import Settings, read_toml, validate_config
from roadscope.errors import RoadscopeError
from roadscope.inference.bundled import get_bundled_name
from roadscope.inference.loader import DEFAULT_ENGINE, resolve_model
from roadscope.inference.model import Model
from roadscope.inference.ray_cluster import open_cluster
from roadscope.roads.reader import read_roads
from roadscope.surveying.assembly import Assembly, assemble_survey
from roadscope.surveying.ingest.inputs import SurveyInputs, load_inputs
from roadscope.surveying.observation.cache import InferenceCache, open_cache
from roadscope.surveying.observation.frame_detector import FrameDetector
from roadscope.surveying.observation.runner import detect_in_inputs
from roadscope.surveying.reports.tables import EXTRA_FORMATS
from roadscope.surveying.reports.writer import check_report_conflicts, write_reports
from roadscope.surveying.rerun import back_up_user_changes, check_rerun_inputs, remap_review_sources
from roadscope.surveying.storage.crops import remove_unused_crops, write_crops
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.store import SurveyFile, read_survey_file, write_survey_file
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.metadata import SurveyMetadata, SurveySettings
from roadscope.surveying.structures.options import ClockOptions, Rating, SurveyOptions
from roadscope.surveying.structures.records import Survey
from roadscope.utils.files import PathLike, create_generated_directory, lock_directory, to_paths
from roadscope.utils.progress import SILENT_REPORTER, Reporter


def survey(
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    *,
    gps: PathLike | None = None,
    roads: PathLike | None = None,
    camera: PathLike | dict[str, float] | None = None,
    model: PathLike | Model | None = None,
    conf: float | None = None,
    engine: str = DEFAULT_ENGINE,
    road_id: str | None = None,
    roads_crs: str | None = None,
    utc_offset: float | None = None,
    clock_marks: str | None = None,
    video_start: datetime | str | None = None,
    time_lapse: float | None = None,
    rating: PathLike | dict[str, float] | None = None,
    formats: Sequence[str] = (),
    replace: bool = False,
    ray: str | None = None,
    simulated: bool = False,
    reporter: Reporter = SILENT_REPORTER,
) -> Survey:
    """Survey the photos, videos and directories in `inputs`, and write the result to `output`.

    A rerun into the same directory runs the model only on inputs that are not in its cache.
    `camera` and `rating` are TOML files, or dictionaries with the same keys.
    """
    clock_values = {
        "utc_offset": utc_offset,
        "clock_marks": clock_marks,
        "video_start": video_start,
        "time_lapse": time_lapse,
    }
    options = SurveyOptions(
        gps_path=Path(gps) if gps else None,
        roads_path=Path(roads) if roads else None,
        road_id=road_id,
        roads_crs=roads_crs,
        camera_priors=_load_settings(CameraPriors, camera, "The camera"),
        rating=_load_settings(Rating, rating, "The rating"),
        clock_options=validate_config(ClockOptions, clock_values, "The clock"),
        formats=_validate_formats(formats),
        replace=replace,
        simulated=simulated,
    )
    paths, diagnostics = SurveyPaths(Path(output)), Diagnostics()
    road_file = read_roads(options.roads_path, road_id, roads_crs) if options.roads_path else None
    survey_inputs = load_inputs(
        to_paths(inputs), options.gps_path, options.clock_options, diagnostics
    )
    detector = FrameDetector(resolve_model(model, engine, conf), conf)

    with lock_directory(paths.directory):
        previous = _load_previous_survey(paths, options)
        metadata = _build_metadata(paths, options, survey_inputs, detector, previous)
        if not options.replace:
            check_rerun_inputs(paths, previous, metadata)
        create_generated_directory(paths.crops_directory)
        with open_cache(paths.cache) as cache, open_cluster(ray, detector.model, engine) as cluster:
            recordings = detect_in_inputs(
                survey_inputs,
                options.camera_priors,
                detector,
                cache,
                cluster,
                diagnostics,
                reporter,
            )
            assembly = assemble_survey(
                recordings,
                rating=options.rating,
                model_classes=detector.model.info.classes,
                roads=road_file,
                diagnostics=diagnostics,
                review=remap_review_sources(previous, metadata),
                previous_records=[*previous.survey.defects, *previous.survey.assets],
            )
            return _write_outputs(paths, options, metadata, assembly, cache)


def _load_settings[T: Settings](
    settings_type: type[T], source: PathLike | dict[str, float] | None, description: str
) -> T:
    """Validate `source`, which is a dictionary, the path of a TOML file, or None for defaults."""
    values = source if isinstance(source, dict) else read_toml(Path(source)) if source else {}
    return validate_config(settings_type, values, description)


def _validate_formats(formats: Sequence[str]) -> tuple[str, ...]:
    if unknown_formats := set(formats) - set(EXTRA_FORMATS):
        raise RoadscopeError(
            f"formats (--format) must be among {', '.join(EXTRA_FORMATS)}, "
            f"got {min(unknown_formats)!r}."
        )
    return tuple(formats)


def _load_previous_survey(paths: SurveyPaths, options: SurveyOptions) -> SurveyFile:
    """Return the survey in the output directory, or an empty one if there is none.

    Raises `RoadscopeError` if this run would overwrite a file that no previous run wrote.
    """
    is_rerun = paths.has_survey()
    previous = read_survey_file(paths.directory, load_evidence=False) if is_rerun else SurveyFile()
    has_previous_run = is_rerun or paths.cache.exists()  # an interrupted run leaves only its cache
    check_report_conflicts(paths.directory, options.formats, previous if has_previous_run else None)
    return previous


def _build_metadata(
    paths: SurveyPaths,
    options: SurveyOptions,
    survey_inputs: SurveyInputs,
    detector: FrameDetector,
    previous: SurveyFile,
) -> SurveyMetadata:
    clock_options = options.clock_options
    settings = SurveySettings(
        gps=_format_optional(options.gps_path),
        roads=_format_optional(options.roads_path),
        road_id=options.road_id,
        roads_crs=options.roads_crs,
        utc_offset=clock_options.utc_offset,
        clock_marks=_format_optional(clock_options.clock_marks),
        video_start=_format_optional(clock_options.video_start),
        time_lapse=clock_options.time_lapse,
        camera=options.camera_priors.model_dump(exclude_defaults=True),
        thresholds=detector.thresholds,
        engine=detector.model.engine.name,
    )
    return SurveyMetadata(
        roadscope_version=version("roadscope"),
        model_sha256=detector.model.sha256,
        model=_get_model_reference(detector.model),
        settings=settings,
        sources=survey_inputs.sources,
        source_root=_get_relative_source_root(paths.directory),
        formats=tuple(sorted({*options.formats, *previous.metadata.formats})),
    )


def _format_optional(value: object) -> str | None:
    return None if value is None else str(value)


def _get_model_reference(model: Model) -> str | None:
    """Return a bundled model's name, another model's path as given, or None if it has no file."""
    return (get_bundled_name(model.path) or model.path.as_posix()) if model.path else None


def _get_relative_source_root(survey_directory: Path) -> str:
    """Return the working directory, which source names are relative to, from `survey_directory`."""
    try:
        return Path(os.path.relpath(Path.cwd(), survey_directory.resolve())).as_posix()
    except ValueError:  # the two are on different Windows drives
        return Path.cwd().as_posix()


def _write_outputs(
    paths: SurveyPaths,
    options: SurveyOptions,
    metadata: SurveyMetadata,
    assembly: Assembly,
    cache: InferenceCache,
) -> Survey:
    """Write the crops, the GeoPackage and the reports, and return the survey that they hold."""
    backup_notes = back_up_user_changes(paths, assembly.orphaned_decisions, options.replace)
    diagnostics = assembly.survey.remarks
    result = dataclasses.replace(
        assembly.survey,
        remarks=dataclasses.replace(diagnostics, notes=[*diagnostics.notes, *backup_notes]),
        simulated=options.simulated,
    )
    survey_file = SurveyFile(result, metadata, assembly.review)
    write_crops(paths.directory, assembly.crop_keys, cache.read_crop)
    write_survey_file(paths.directory, survey_file)
    write_reports(paths.directory, survey_file)
    remove_unused_crops(paths.directory, assembly.photo_paths)
    cache.remove_unused_entries()
    return result
