"""The ONNX Runtime engine, for NVIDIA GPUs and Jetson, Apple processors, or any CPU."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from roadscope.errors import RoadscopeError
from roadscope.inference.engines.base import INPUT_NAME
from roadscope.inference.engines.telemetry import import_onnxruntime
from roadscope.inference.metadata import METADATA_KEY, parse_model_info

_PROVIDER_SUFFIX = "ExecutionProvider"
_DEFAULT_WORKER_COUNT = 2


class OnnxRuntimeEngine:
    """Runs on the first execution provider in `providers` that works.

    The constructor raises `RoadscopeError` if none works. It falls back to the CPU only if "CPU" is
    in `providers`.
    """

    def __init__(
        self,
        path: Path,
        workers: int | None = None,
        providers: Sequence[str] = ("Tensorrt", "CUDA", "CPU"),
    ) -> None:
        self.workers = workers or _DEFAULT_WORKER_COUNT
        runtime = import_onnxruntime()
        options = runtime.SessionOptions()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = runtime.InferenceSession(path, options, [f"CPU{_PROVIDER_SUFFIX}"])
        except Exception:  # ONNX Runtime's exceptions have no narrower base class.
            raise RoadscopeError(f"{path} is not a readable ONNX model.") from None
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.info = parse_model_info(metadata.get(METADATA_KEY), str(path))
        available_providers = runtime.get_available_providers()
        candidates = [name for name in providers if name + _PROVIDER_SUFFIX in available_providers]
        if self.info.precision == "int8" and "Tensorrt" in candidates:
            candidates.remove("Tensorrt")  # TensorRT does not support unsigned INT8.
        if candidates not in ([], ["CPU"]):
            self._session.set_providers(
                [
                    (name + _PROVIDER_SUFFIX, _build_provider_options(name, path))
                    for name in candidates
                ]
            )
        self.provider = self._session.get_providers()[0].removesuffix(_PROVIDER_SUFFIX)
        if self.provider not in providers:
            raise RoadscopeError(
                f"ONNX Runtime cannot run this {self.info.precision} model on {providers[0]} on "
                "this computer. See docs/deployment.md for each engine's requirements."
            )
        self.name = f"ONNX Runtime ({self.provider.replace('Tensorrt', 'TensorRT, FP16')})"

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        return [batch[0] for batch in self._session.run(outputs, {INPUT_NAME: pixels[None]})]


def _build_provider_options(provider: str, model_path: Path) -> dict[str, Any]:
    if provider != "Tensorrt":
        return {}
    # TensorRT's cache key covers a model's name and graph but not its weights, so each model file
    # needs a separate cache directory.
    model_hash = sha256(model_path.read_bytes()).hexdigest()[:16]
    cache_directory = user_cache_path("roadscope") / "tensorrt" / model_hash
    cache_directory.mkdir(parents=True, exist_ok=True)
    return {
        "trt_fp16_enable": True,
        "trt_engine_cache_enable": True,
        "trt_engine_cache_path": str(cache_directory),
    }
