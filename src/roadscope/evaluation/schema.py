"""The stored keys of one dataset's metrics in `metrics.json`."""

from pydantic_core import core_schema as cs

from roadscope.evaluation.classification_metrics import ClassificationMetrics
from roadscope.evaluation.metrics import DatasetMetrics, DetectionMetrics
from roadscope.utils.codec import (
    FLOAT,
    FLOAT_PAIR,
    INT,
    OPTIONAL_FLOAT,
    STRING,
    Field,
    define_dataclass,
    define_dict,
    define_keys,
)

_RATE_FIELDS = [Field("precision", FLOAT), Field("recall", FLOAT), Field("f1", FLOAT)]
_DETECTION_METRICS = define_dataclass(
    DetectionMetrics,
    [
        Field("boxes", INT),
        Field("ap50", OPTIONAL_FLOAT),
        Field("ap50_95", OPTIONAL_FLOAT),
        *_RATE_FIELDS,
    ],
)
_CLASSIFICATION_METRICS = define_dataclass(
    ClassificationMetrics,
    [
        Field("accuracy", FLOAT),
        Field("macro_f1", FLOAT),
        Field(
            "classes", cs.dict_schema(STRING, define_dict([Field("pictures", INT), *_RATE_FIELDS]))
        ),
    ],
)
DATASET_METRICS = define_dataclass(
    DatasetMetrics,
    [
        Field("pictures", INT),
        Field("overall", _DETECTION_METRICS),
        Field("groups", cs.dict_schema(STRING, _DETECTION_METRICS)),
        Field("classes", cs.dict_schema(STRING, _DETECTION_METRICS)),
        Field("masks", cs.dict_schema(STRING, define_dict(define_keys("iou", "f1")))),
        Field("coco", cs.dict_schema(STRING, OPTIONAL_FLOAT)),
        Field("precision_curves", cs.dict_schema(STRING, cs.list_schema(FLOAT))),
        Field("confusion", cs.list_schema(cs.list_schema(INT))),
        Field("ap50_interval", cs.nullable_schema(FLOAT_PAIR)),
        Field("categories", cs.nullable_schema(_CLASSIFICATION_METRICS)),
    ],
)
