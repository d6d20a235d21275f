"""Cameras and detections as they are stored, and the entries of `.survey-cache.sqlite`."""

from typing import Any

from pydantic_core import core_schema as cs

from roadscope.geometry.camera import Camera, ParameterOrigin
from roadscope.surveying.structures.observations import (
    Frame,
    GeoPose,
    Observation,
    OdometryPose,
    Pose,
    Recording,
)
from roadscope.utils.codec import (
    BOOL,
    BOX,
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

CAMERA_PARAMETERS = (
    Field("height_m", FLOAT),
    Field("pitch_deg", FLOAT),
    Field("hfov_deg", FLOAT),
    Field("yaw_deg", FLOAT),
    Field("bonnet", FLOAT),
)
_ORIGIN = cs.no_info_after_validator_function(
    ParameterOrigin, cs.literal_schema(["given", "metadata", "estimated", "assumed"])
)
_ORIGINS = define_dict(
    [field._replace(schema=_ORIGIN) for field in CAMERA_PARAMETERS], required=False
)
CAMERA = define_dataclass(
    Camera,
    [
        Field("size", cs.tuple_schema([INT, INT])),
        *CAMERA_PARAMETERS,
        Field("origins", _ORIGINS),
    ],
)
OBSERVATION = define_dataclass(
    Observation,
    [
        Field("label", STRING),
        Field("score", FLOAT),
        Field("box", BOX),
        Field("confident", BOOL, renamed_to="is_confident"),
        Field("crop", OPTIONAL_STRING, renamed_to="crop_key"),
        Field("drawn", BOOL, renamed_to="is_drawn"),
    ],
)


def _encode_pose(pose: Pose) -> dict[str, Any]:
    x, y = (pose.lon, pose.lat) if isinstance(pose, GeoPose) else (pose.x_m, pose.y_m)
    return {"x": x, "y": y, "bearing_rad": pose.bearing_rad, "located": isinstance(pose, GeoPose)}


def _decode_pose(values: dict[str, Any]) -> Pose:
    if values["located"]:
        return GeoPose(lon=values["x"], lat=values["y"], bearing_rad=values["bearing_rad"])
    return OdometryPose(x_m=values["x"], y_m=values["y"], bearing_rad=values["bearing_rad"])


# `x` and `y` are longitude and latitude if `located`, and otherwise meters.
_POSE_VALUES = define_dict(
    [
        Field("x", FLOAT),
        Field("y", FLOAT),
        Field("bearing_rad", OPTIONAL_FLOAT),
        Field("located", BOOL),
    ]
)
_POSE = cs.no_info_after_validator_function(
    _decode_pose,
    _POSE_VALUES,
    serialization=cs.plain_serializer_function_ser_schema(_encode_pose, return_schema=_POSE_VALUES),
)
_FRAME = define_dataclass(
    Frame,
    [
        Field("source", STRING),
        Field("time_s", OPTIONAL_FLOAT),
        Field("pose", cs.nullable_schema(_POSE)),
        Field("sightings", cs.list_schema(OBSERVATION), renamed_to="observations"),
        Field("rejected", OPTIONAL_STRING, renamed_to="rejection_reason"),
    ],
)
_RECORDING = define_dataclass(
    Recording,
    [
        Field("camera", CAMERA),
        Field("frames", cs.list_schema(_FRAME)),
        Field("is_video", BOOL),
        Field("end_pose", cs.nullable_schema(_POSE)),
        Field("start_s", OPTIONAL_FLOAT),
        Field("duration_s", FLOAT),
        Field("speed_up", FLOAT),
        Field("problem", OPTIONAL_STRING, renamed_to="error_message"),
    ],
)

CLIP_CODEC = Codec[Recording]("the entry of a clip", _RECORDING)
PHOTO_CODEC = Codec[Frame]("the entry of a photo", _FRAME)
