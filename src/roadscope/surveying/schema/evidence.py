"""The JSON document in the table `survey_evidence`."""

from typing import Any

import numpy as np
from pydantic_core import core_schema as cs

from roadscope.geometry.camera import Camera
from roadscope.geometry.interval import Interval
from roadscope.surveying.schema.columns import DEFECT_COLUMNS
from roadscope.surveying.schema.observations import CAMERA, OBSERVATION
from roadscope.surveying.structures.evidence import (
    Evidence,
    IndexedObservation,
    MatchedInterval,
    Pass,
    TrackedDefect,
)
from roadscope.surveying.structures.observations import Frame
from roadscope.surveying.structures.records import Defect
from roadscope.surveying.structures.sequences import FrameSequence, PosedFrame
from roadscope.utils.codec import (
    BOOL,
    FLOAT,
    FLOAT_PAIR,
    INT,
    OPTIONAL_FLOAT,
    STRING,
    Codec,
    Field,
    define_dataclass,
    define_dict,
    define_named_tuple,
)

_INTERVAL = define_named_tuple(Interval, {"start": FLOAT, "end": FLOAT})
_MATCHED_INTERVAL = define_named_tuple(
    MatchedInterval,
    {
        "sequence_index": INT,
        "along": _INTERVAL,
        "half_width_m": FLOAT,
        "segment_id": STRING,
        "chainages_m": FLOAT_PAIR,
        "is_forward": BOOL,
    },
)
_INDEXED_OBSERVATION = define_named_tuple(
    IndexedObservation, {"frame_index": INT, "observation": OBSERVATION}
)
_PASS = define_dataclass(
    Pass,
    [
        Field("run", INT, renamed_to="sequence_index"),
        Field("seen", cs.list_schema(_INDEXED_OBSERVATION), renamed_to="observations"),
        Field("along", cs.nullable_schema(_INTERVAL)),
        Field("across", cs.nullable_schema(_INTERVAL)),
        Field("measured", BOOL, renamed_to="is_measured"),
    ],
)
_TRACKED_DEFECT = define_dataclass(
    TrackedDefect,
    [
        Field("defect", define_dataclass(Defect, DEFECT_COLUMNS)),
        Field("passes", cs.list_schema(_PASS)),
    ],
)
# source, time_s, index into `cameras`, x, y, bearing_rad
_POSED_FRAME = cs.tuple_schema([STRING, OPTIONAL_FLOAT, INT, FLOAT, FLOAT, FLOAT])
# is_video, is_located, has_bearings, posed_frames
_SEQUENCE = cs.tuple_schema([BOOL, BOOL, BOOL, cs.list_schema(_POSED_FRAME)])
_CODEC = Codec[dict[str, Any]](
    "survey_evidence",
    define_dict(
        [
            Field("cameras", cs.list_schema(CAMERA)),
            Field("runs", cs.list_schema(_SEQUENCE), renamed_to="sequences"),
            Field("origin", cs.nullable_schema(FLOAT_PAIR), renamed_to="origin_lat_lon"),
            Field("findings", cs.list_schema(_TRACKED_DEFECT), renamed_to="tracked_defects"),
            Field("stretches", cs.list_schema(_MATCHED_INTERVAL), renamed_to="matched_intervals"),
            Field("seen_m2", cs.dict_schema(STRING, FLOAT), renamed_to="observed_area_m2"),
        ]
    ),
)


def encode_evidence(evidence: Evidence) -> bytes:
    """Return `evidence` as JSON. Each camera is stored once, and frames refer to it by index."""
    cameras = {
        id(posed_frame.camera): posed_frame.camera
        for sequence in evidence.sequences
        for posed_frame in sequence.posed_frames
    }
    camera_indices = {camera_id: index for index, camera_id in enumerate(cameras)}

    def encode_posed_frame(posed_frame: PosedFrame) -> tuple[Any, ...]:
        frame, (x, y) = posed_frame.frame, posed_frame.point.tolist()
        camera_index = camera_indices[id(posed_frame.camera)]
        return frame.source, frame.time_s, camera_index, x, y, posed_frame.bearing_rad

    def encode_sequence(sequence: FrameSequence) -> tuple[Any, ...]:
        posed_frames = list(map(encode_posed_frame, sequence.posed_frames))
        return sequence.is_video, sequence.is_located, sequence.has_bearings, posed_frames

    document = {
        "cameras": list(cameras.values()),
        "sequences": list(map(encode_sequence, evidence.sequences)),
        "origin_lat_lon": evidence.origin_lat_lon,
        "tracked_defects": evidence.tracked_defects,
        "matched_intervals": evidence.matched_intervals,
        "observed_area_m2": evidence.observed_area_m2,
    }
    return _CODEC.encode_json(document).encode()


def decode_evidence(text: bytes) -> Evidence:
    """Return the evidence that `encode_evidence` wrote, or raise `SchemaError`."""
    document = _CODEC.decode_json(text)
    cameras = document.pop("cameras")
    sequences = [_decode_sequence(values, cameras) for values in document.pop("sequences")]
    return Evidence(sequences=sequences, **document)


def _decode_sequence(values: tuple[Any, ...], cameras: list[Camera]) -> FrameSequence:
    is_video, is_located, has_bearings, frame_values = values
    posed_frames = [
        PosedFrame(
            frame=Frame(source=source, time_s=time_s, pose=None),
            camera=cameras[camera_index],
            point=np.array([x, y]),
            bearing_rad=bearing_rad,
        )
        for source, time_s, camera_index, x, y, bearing_rad in frame_values
    ]
    return FrameSequence(
        is_video=is_video,
        is_located=is_located,
        has_bearings=has_bearings,
        posed_frames=posed_frames,
    )
