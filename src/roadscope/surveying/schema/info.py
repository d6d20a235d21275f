"""The rows of the table `survey_info`: a JSON value for each key."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from pydantic_core import core_schema as cs

from roadscope.errors import SkippedInput
from roadscope.surveying.schema.observations import CAMERA, CAMERA_PARAMETERS
from roadscope.surveying.schema.versions import (
    FIRST_VERSION_WITH_ASSETS,
    FIRST_VERSION_WITH_REVIEW,
    FORMAT_VERSION,
)
from roadscope.surveying.structures.diagnostics import Diagnostics
from roadscope.surveying.structures.metadata import SurveyMetadata, SurveySettings
from roadscope.surveying.structures.options import Rating
from roadscope.surveying.structures.records import Survey
from roadscope.utils.codec import (
    BOOL,
    FLOAT,
    INT,
    OPTIONAL_FLOAT,
    OPTIONAL_STRING,
    STRING,
    Codec,
    Field,
    define_dataclass,
    define_dict,
)

_RATING = define_dict(
    [
        Field("segment_m", FLOAT),
        Field("lane_width_m", FLOAT),
        Field("good_below_pct", FLOAT),
        Field("poor_above_pct", FLOAT),
        Field("poor_potholes", FLOAT),
        Field("min_coverage", FLOAT),
    ]
)
_SETTINGS = define_dict(
    [
        Field("gps", OPTIONAL_STRING),
        Field("roads", OPTIONAL_STRING),
        Field("road_id", OPTIONAL_STRING),
        Field("roads_crs", OPTIONAL_STRING),
        Field("utc_offset", OPTIONAL_FLOAT),
        Field("clock_marks", OPTIONAL_STRING),
        Field("video_start", OPTIONAL_STRING),
        Field("time_lapse", OPTIONAL_FLOAT),
        Field("camera", define_dict(CAMERA_PARAMETERS, required=False)),
        Field("rating", _RATING),
        Field("thresholds", cs.dict_schema(STRING, FLOAT)),
        Field("engine", STRING),
    ]
)
_SKIPPED_INPUT = define_dataclass(SkippedInput, [Field("source", STRING), Field("reason", STRING)])
_COUNTER = cs.no_info_after_validator_function(Counter, cs.dict_schema(STRING, INT))
_DIAGNOSTICS = define_dataclass(
    Diagnostics,
    [
        Field("skipped", cs.list_schema(_SKIPPED_INPUT)),
        Field("notes", cs.list_schema(STRING)),
        Field("frames_used", INT),
        Field("frames_unlocated", INT),
        Field("frames_rejected", _COUNTER),
        Field("sightings_dropped", _COUNTER),
        Field("dropped_fixes", INT),
    ],
)
_INFO = define_dict(
    [
        Field("format_version", INT),
        Field("roadscope_version", STRING),
        Field("model_sha256", STRING),
        Field("model", OPTIONAL_STRING),
        Field("settings", _SETTINGS),
        Field("cameras", cs.dict_schema(STRING, CAMERA)),
        Field("remarks", _DIAGNOSTICS),
        Field("simulated", BOOL),
        Field("sources", cs.dict_schema(STRING, STRING)),
        Field("sources_from", STRING, renamed_to="source_root"),
        Field("formats", cs.list_schema(STRING)),
        Field("best_frames_only", BOOL, required=False),  # stored only if true
    ]
)
_CODEC = Codec[dict[str, Any]]("survey_info", _INFO)


def encode_survey_info(survey: Survey, metadata: SurveyMetadata) -> dict[str, Any]:
    """Return the value of each row by key: `metadata`, and the parts of `survey` in no layer."""
    values: dict[str, Any] = asdict(metadata) | {
        "format_version": FORMAT_VERSION,
        "formats": list(metadata.formats),
        "cameras": survey.cameras,
        "remarks": survey.remarks,
        "simulated": survey.simulated,
    }
    values["settings"]["rating"] = survey.rating.model_dump()
    if not metadata.best_frames_only:
        del values["best_frames_only"]
    return _CODEC.encode(values)


def decode_survey_info(info: dict[str, Any]) -> tuple[Survey, SurveyMetadata]:
    """Return a survey with empty layers, and its metadata, from rows of any released format.

    Raises `SchemaError` if a key of `info` is missing or unknown.
    """
    values = _CODEC.decode(_add_missing_keys(info))
    del values["format_version"]
    settings, formats = values.pop("settings"), values.pop("formats")
    survey = Survey(
        cameras=values.pop("cameras"),
        rating=Rating(**settings.pop("rating")),
        remarks=values.pop("remarks"),
        simulated=values.pop("simulated"),
    )
    metadata = SurveyMetadata(settings=SurveySettings(**settings), formats=tuple(formats), **values)
    return survey, metadata


def _add_missing_keys(info: dict[str, Any]) -> dict[str, Any]:
    """Return `info` with default values for the keys that its format version lacks."""
    version = info["format_version"]
    if version >= FIRST_VERSION_WITH_ASSETS:
        return info
    migrated = {"model": None} | info
    # Release 0.5.0 added no keys when it upgraded a file from format 1 to 2.
    if version < FIRST_VERSION_WITH_REVIEW or info.get("best_frames_only"):
        migrated.setdefault("sources_from", "..")
        if "settings" in info:
            migrated["settings"] = {"time_lapse": None} | info["settings"]
    return migrated
