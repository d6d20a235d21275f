"""The names and file paths of the models that ship in the package."""

from pathlib import Path

DEFAULT_MODEL_NAME = "road-small"
BUNDLED_MODEL_NAMES = ("road-small",)
MODEL_SUFFIX = ".onnx"
CHECKPOINT_SUFFIX = ".safetensors"
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"


def get_bundled_path(name: str, suffix: str) -> Path:
    """Return the path of the bundled model `name`, with `MODEL_SUFFIX` or `CHECKPOINT_SUFFIX`."""
    return WEIGHTS_DIRECTORY / f"{name}{suffix}"


def get_bundled_name(model_path: Path) -> str | None:
    """Return the name of the bundled model whose ONNX file is `model_path`, or None."""
    names = {get_bundled_path(name, MODEL_SUFFIX): name for name in BUNDLED_MODEL_NAMES}
    return names.get(model_path)
