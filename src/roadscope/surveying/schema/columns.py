"""The columns of a survey's layers, in order. The exported tables have the same columns."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from roadscope.surveying.structures.records import Defect, Segment, TrackLine
from roadscope.utils.codec import (
    FLOAT,
    INT,
    OPTIONAL_FLOAT,
    OPTIONAL_INT,
    OPTIONAL_STRING,
    STRING,
    Field,
    check_attributes,
)

REVIEW_COLUMNS = (
    Field("start_s", OPTIONAL_FLOAT),
    Field("end_s", OPTIONAL_FLOAT),
    Field("review", OPTIONAL_STRING),
)  # format 1 lacks these
DEFECT_COLUMNS = (
    Field("id", STRING),
    Field("label", STRING),
    Field("score", FLOAT),
    Field("lat", OPTIONAL_FLOAT),
    Field("lon", OPTIONAL_FLOAT),
    Field("length_m", OPTIONAL_FLOAT),
    Field("width_m", OPTIONAL_FLOAT),
    Field("area_m2", OPTIONAL_FLOAT),
    Field("sightings", INT),
    Field("source", STRING),
    Field("time_s", OPTIONAL_FLOAT),
    Field("photo", OPTIONAL_STRING),
    Field("position_error_m", OPTIONAL_FLOAT),
    Field("passes", INT),
    Field("segment_id", OPTIONAL_STRING),
    Field("road_id", OPTIONAL_STRING),
    Field("chainage_m", OPTIONAL_FLOAT),
    Field("direction", OPTIONAL_STRING),
    Field("box_x1", FLOAT),
    Field("box_y1", FLOAT),
    Field("box_x2", FLOAT),
    Field("box_y2", FLOAT),
    *REVIEW_COLUMNS,
)
_SEGMENT_COLUMNS = (
    Field("id", STRING),
    Field("road_id", STRING),
    Field("from_m", FLOAT),
    Field("to_m", FLOAT),
    Field("coverage", FLOAT),
    Field("cracked_pct", OPTIONAL_FLOAT),
    Field("potholes", OPTIONAL_INT),
    Field("condition", STRING),
    Field("longitudinal_m", OPTIONAL_FLOAT),
    Field("transverse_m", OPTIONAL_FLOAT),
    Field("alligator_m2", OPTIONAL_FLOAT),
    Field("direction", OPTIONAL_STRING),
    Field("road_name", OPTIONAL_STRING),
)
_TRACK_COLUMNS = (
    Field("source", STRING),
    Field("from_s", OPTIONAL_FLOAT),
    Field("to_s", OPTIONAL_FLOAT),
    Field("length_m", FLOAT),
)
COLUMNS: dict[type, Sequence[Field]] = {
    Defect: DEFECT_COLUMNS,
    Segment: _SEGMENT_COLUMNS,
    TrackLine: _TRACK_COLUMNS,
}
_VALUE_TYPES = {"str": str, "int": int, "float": float}

check_attributes(Defect, [column.attribute for column in DEFECT_COLUMNS])
check_attributes(Segment, [*(column.attribute for column in _SEGMENT_COLUMNS), "geometry"])
check_attributes(TrackLine, [*(column.attribute for column in _TRACK_COLUMNS), "geometry"])


def get_column_names(record_type: type) -> list[str]:
    return [column.key for column in COLUMNS[record_type]]


def get_value_type(column: Field) -> type:
    """Return `str`, `int` or `float`: the type of the values in `column` that are not null."""
    schema: Any = column.schema
    return _VALUE_TYPES[schema.get("schema", schema)["type"]]


def create_row_getter(
    record_type: type, column_names: Sequence[str] = ()
) -> Callable[[Any], tuple[Any, ...]]:
    """Return a function from a record to its values in two or more columns; by default, in all."""
    attributes = {column.key: column.attribute for column in COLUMNS[record_type]}
    return attrgetter(*(attributes[name] for name in column_names or attributes))
