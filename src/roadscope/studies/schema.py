"""The stored form of a study directory: `study.json`, and each step's `result.json`."""

from collections.abc import Iterable
from typing import Any

from pydantic_core import core_schema as cs

from roadscope.evaluation.metrics import DetectionMetrics
from roadscope.utils.codec import (
    ANY,
    FLOAT,
    OPTIONAL_FLOAT,
    STRING,
    VERSION_FIELD,
    Codec,
    Field,
    VersionedCodec,
    define_dict,
)

FORMAT_VERSION = 1  # of the entire directory
STUDY_FILE = "study.json"
CSV_FILE = "results.csv"
MARKDOWN_FILE = "results.md"
PLOT_FILE = "results.png"
STEPS_DIRECTORY = "runs"
RESULT_FILE = "result.json"  # in the directory of each step

_STUDY = define_dict(
    [
        VERSION_FIELD,
        Field("study", STRING),
        Field("data", cs.list_schema(STRING)),
        Field("settings", cs.dict_schema(STRING, ANY)),  # recipe keys, as the user supplied them
        Field("content", cs.list_schema(STRING)),
    ]
)
STUDY_CODEC = VersionedCodec[dict[str, Any]]("study", FORMAT_VERSION, lambda _: _STUDY)

CHECKPOINT_PATH_CODEC = Codec[str]("checkpoint path", STRING)
TRAINING_CODEC = Codec[tuple[str, float]](
    "checkpoint path and minutes", cs.tuple_schema([STRING, FLOAT])
)
NUMBER_CODEC = Codec[float]("number", FLOAT)
OPTIONAL_NUMBER_CODEC = Codec[float | None]("number or null", OPTIONAL_FLOAT)
PROBE_SCORES_CODEC = Codec[list[dict[str, Any]]](
    "probe scores", cs.list_schema(cs.dict_schema(STRING, FLOAT))
)

_DETECTION_METRIC_KEYS = ("map50", "map50_95", "precision", "recall", "f1")


def encode_detection_scores(
    metrics: DetectionMetrics, dataset_name: str
) -> dict[str, float | None]:
    """Return `metrics` by their columns in `results.csv`."""
    values = (metrics.ap50, metrics.ap50_95, metrics.precision, metrics.recall, metrics.f1)
    return dict(zip(_list_columns(dataset_name), values, strict=True))


def build_detection_scores_codec(dataset_names: Iterable[str]) -> Codec[dict[str, float | None]]:
    """Return the codec of one detector's scores on all of `dataset_names`."""
    columns = [column for name in dataset_names for column in _list_columns(name)]
    return Codec("scores", define_dict([Field(column, OPTIONAL_FLOAT) for column in columns]))


def _list_columns(dataset_name: str) -> list[str]:
    return [f"{key}_{dataset_name}".strip("_") for key in _DETECTION_METRIC_KEYS]
