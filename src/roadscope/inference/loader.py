"""Resolving model names and paths, and loading an ONNX model on an engine."""

from collections.abc import Callable
from functools import partial
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path

from roadscope.errors import RoadscopeError
from roadscope.inference.bundled import (
    BUNDLED_MODEL_NAMES,
    CHECKPOINT_SUFFIX,
    DEFAULT_MODEL_NAME,
    MODEL_SUFFIX,
    get_bundled_path,
)
from roadscope.inference.engines.base import Engine
from roadscope.inference.engines.onnxruntime_engine import OnnxRuntimeEngine
from roadscope.inference.engines.openvino_engine import OpenVinoEngine
from roadscope.inference.model import Model
from roadscope.utils.files import PathLike

DEFAULT_ENGINE = "auto"


def _create_fastest_engine(path: Path, workers: int | None) -> Engine:
    """Return ONNX Runtime if `onnxruntime-gpu` is installed and finds a GPU, else OpenVINO."""
    if any(True for _ in distributions(name="onnxruntime-gpu")):
        engine = OnnxRuntimeEngine(path, workers)
        if engine.provider != "CPU":
            return engine
    return OpenVinoEngine(path, workers)


ENGINES: dict[str, Callable[[Path, int | None], Engine]] = {
    "auto": _create_fastest_engine,
    "openvino": OpenVinoEngine,
    "onnxruntime": OnnxRuntimeEngine,
    "cuda": partial(OnnxRuntimeEngine, providers=["CUDA"]),
    "tensorrt": partial(OnnxRuntimeEngine, providers=["Tensorrt"]),
    "coreml": partial(OnnxRuntimeEngine, providers=["CoreML"]),
}


def resolve_model_path(name_or_path: PathLike | None = None) -> Path:
    """Return a bundled model's ONNX file for its name, or the existing file at a path.

    None selects the default model.
    """
    return _resolve_path(name_or_path, MODEL_SUFFIX)


def resolve_checkpoint_path(name_or_path: PathLike | None = None) -> Path:
    """Return a bundled model's checkpoint for its name, or the existing file at a path.

    None selects the default model.
    """
    return _resolve_path(name_or_path, CHECKPOINT_SUFFIX)


def _resolve_path(name_or_path: PathLike | None, bundled_suffix: str) -> Path:
    path = Path(name_or_path or DEFAULT_MODEL_NAME)
    if str(path) in BUNDLED_MODEL_NAMES:
        path = get_bundled_path(str(path), bundled_suffix)
    if not path.is_file():
        raise RoadscopeError(
            f"There is no model file at {path}. Give the path of a file, or the name of a bundled "
            f"model: {', '.join(BUNDLED_MODEL_NAMES)}."
        )
    return path


def resolve_model(
    model: PathLike | Model | None, engine: str, conf: float | None, workers: int | None = None
) -> Model:
    """Validate `conf`, and return `model` if it is a `Model`, or else load it on `engine`."""
    if conf is not None and not 0 <= conf <= 1:
        raise RoadscopeError(f"conf must be a score from 0 to 1, got {conf:g}.")
    return model if isinstance(model, Model) else load_model(model, engine, workers)


def load_model(
    path: PathLike | None = None, engine: str = DEFAULT_ENGINE, workers: int | None = None
) -> Model:
    """Load a bundled model by name, or an ONNX file that `export` wrote. None is the default model.

    `workers` is the number of images that are processed concurrently. With 1, each image uses all
    cores, which gives the lowest latency.
    """
    model_path = resolve_model_path(path)
    if model_path.suffix == CHECKPOINT_SUFFIX:
        raise RoadscopeError(
            f"{model_path} is a checkpoint. Convert it to an ONNX model with `roadscope export`."
        )
    if engine not in ENGINES:
        raise RoadscopeError(f"engine must be one of {', '.join(ENGINES)}; got {engine!r}.")
    return Model(ENGINES[engine](model_path, workers), compute_model_hash(model_path), model_path)


def compute_model_hash(path: Path) -> str:
    """Return the SHA-256 by which a survey identifies the model file at `path`."""
    return sha256(path.read_bytes()).hexdigest()
