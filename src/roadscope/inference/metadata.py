"""The metadata that is stored in checkpoints and ONNX models."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import CoreSchema

from roadscope.errors import RoadscopeError
from roadscope.utils.codec import VERSION_FIELD, VersionedCodec, define_keys, define_model

FORMAT_VERSION = 2
METADATA_KEY = "roadscope"
DEFAULT_SCORE_THRESHOLD = 0.25  # for a class without a tuned threshold

ModelTask = Literal["detect", "classify", "segment", "encode"]
InputModality = Literal["photo", "range", "fused"]


class ModelInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    task: ModelTask = "detect"
    classes: tuple[str, ...]
    mask_classes: tuple[str, ...] = ()
    input_size: int = Field(ge=32, description="The input has about input_size² pixels")
    inputs: InputModality = "photo"
    max_shrink: float | None = Field(
        None, ge=1, description="Downscale limit; larger images are tiled"
    )
    aliases: dict[str, str] = {}  # from a dataset's class name to the model's
    precision: str = "float32"
    thresholds: dict[str, float] = {}

    def get_class_thresholds(self) -> list[float]:
        """Return the score threshold of each class, in the order of `classes`."""
        return [self.thresholds.get(name, DEFAULT_SCORE_THRESHOLD) for name in self.classes]

    def to_json(self) -> str:
        current_info = self.model_copy(update={"format_version": FORMAT_VERSION})
        return _MODEL_INFO_CODEC.encode_bytes(current_info).decode()


def _define_schema(version: int) -> CoreSchema:
    fields = [
        VERSION_FIELD,
        *define_keys("task", "classes", "mask_classes", "input_size"),
        *define_keys("inputs", "max_shrink", "aliases", required=version >= 2),
        *define_keys("precision", "thresholds"),
    ]
    if version == 1:  # The first checkpoints have this key, whose value is ignored.
        fields += define_keys("mask_thresholds", required=False)
    return define_model(ModelInfo, fields)


_MODEL_INFO_CODEC = VersionedCodec[ModelInfo]("model", FORMAT_VERSION, _define_schema)


def parse_model_info(text: str | None, file_name: str) -> ModelInfo:
    """Parse the JSON metadata `text` of the file `file_name`. None means that it has none."""
    if text is None:
        raise RoadscopeError(f"{file_name} is not a roadscope model: it has no model metadata.")
    return _MODEL_INFO_CODEC.decode_file(text, file_name)
