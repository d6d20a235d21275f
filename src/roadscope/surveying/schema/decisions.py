"""The JSON object in each row of the table `survey_decisions`."""

from pydantic_core import core_schema as cs

from roadscope.surveying.structures.decisions import Decision, Verdict
from roadscope.utils.codec import (
    BOX,
    OPTIONAL_FLOAT,
    OPTIONAL_STRING,
    STRING,
    Codec,
    Field,
    define_dataclass,
)

_VERDICT = cs.no_info_after_validator_function(
    Verdict, cs.literal_schema(["accepted", "rejected", "checked"])
)
_DECISION = define_dataclass(
    Decision,
    [
        Field("verdict", _VERDICT),
        Field("source", STRING),
        Field("time_s", OPTIONAL_FLOAT),
        Field("defect_id", OPTIONAL_STRING),
        Field("label", OPTIONAL_STRING),
        Field("box", cs.nullable_schema(BOX)),
        Field("photo", OPTIONAL_STRING),
        Field("decided_at", STRING),
    ],
)

DECISION_CODEC = Codec[Decision]("survey_decisions", _DECISION)
