"""The OpenVINO engine, which is the default on a CPU."""

import os
import threading
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from roadscope.errors import RoadscopeError
from roadscope.inference.bundled import get_bundled_name
from roadscope.inference.engines.telemetry import import_openvino
from roadscope.inference.metadata import METADATA_KEY, parse_model_info
from roadscope.utils.files import write_atomically

_MAX_WORKER_COUNT = 8
_CHECKSUM_SIZE = sha256().digest_size  # A cache file is a SHA-256 digest, then the compiled model.

type _Variant = tuple[tuple[int, ...], tuple[str, ...]]  # input shape, output names


class OpenVinoEngine:
    """Compiles the network once for each input shape and set of outputs.

    The mask head therefore runs only if its output is requested. With several `workers`, each image
    runs on one core, which gives more throughput than splitting each image across the cores.
    """

    name = "OpenVINO"

    def __init__(self, path: Path, workers: int | None = None) -> None:
        self._path = path
        self.workers = workers or min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT)
        self._openvino = import_openvino()
        self._core = self._openvino.Core()
        try:
            self._network = self._core.read_model(path)
        except RuntimeError:
            raise RoadscopeError(f"{path} is not a readable ONNX model.") from None
        metadata_key = ["framework", METADATA_KEY]
        has_metadata = self._network.has_rt_info(metadata_key)
        metadata = self._network.get_rt_info(metadata_key).astype(str) if has_metadata else None
        self.info = parse_model_info(metadata, str(path))
        # For each variant: the compiled model, and its idle inference requests.
        self._compiled_models: dict[_Variant, tuple[Any, SimpleQueue[Any]]] = {}
        self._compile_lock = threading.Lock()

    def run(self, pixels: np.ndarray, outputs: Sequence[str]) -> list[np.ndarray]:
        variant = (pixels.shape, tuple(outputs))
        with self._compile_lock:
            if variant not in self._compiled_models:
                self._compiled_models[variant] = self._load_or_compile(variant), SimpleQueue()
                # The first inference holds the lock, because OpenVINO's binding deadlocks if two
                # threads make its first NumPy call concurrently.
                return self._run_request(variant, pixels)
        return self._run_request(variant, pixels)

    def _run_request(self, variant: _Variant, pixels: np.ndarray) -> list[np.ndarray]:
        compiled_model, idle_requests = self._compiled_models[variant]
        try:
            request = idle_requests.get_nowait()
        except Empty:
            request = compiled_model.create_infer_request()
        request.get_input_tensor().data[0] = pixels
        outputs = request.infer().to_tuple()
        idle_requests.put(request)
        return [batch[0] for batch in outputs]

    def _load_or_compile(self, variant: _Variant) -> Any:
        """Return the compiled model for `variant`, from the disk cache if it is there.

        Compilation takes half of a cold start. Only bundled models are cached, because other models
        would grow the cache without limit.
        """
        config = {
            "NUM_STREAMS": self.workers,
            "INFERENCE_PRECISION_HINT": "f32",  # The default, bfloat16, rounds boxes to 4 pixels.
            "ENABLE_CPU_PINNING": False,  # The decoder shares these cores.
        }
        if get_bundled_name(self._path) is None:
            return self._compile_variant(variant, config)
        platform = self._openvino.get_version(), self._core.get_property("CPU", "FULL_DEVICE_NAME")
        cache_key = sha256(self._path.read_bytes() + repr((variant, config, platform)).encode())
        cache_path = user_cache_path("roadscope") / "openvino" / cache_key.hexdigest()[:24]
        with suppress(OSError):
            content = cache_path.read_bytes()
            checksum, blob = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
            if sha256(blob).digest() == checksum:
                return self._core.import_model(BytesIO(blob), "CPU", config)
        compiled_model = self._compile_variant(variant, config)
        blob = compiled_model.export_model().getvalue()
        with suppress(OSError), write_atomically(cache_path, durable=False) as temporary_path:
            temporary_path.write_bytes(sha256(blob).digest() + blob)
        return compiled_model

    def _compile_variant(self, variant: _Variant, config: dict[str, Any]) -> Any:
        input_shape, output_names = variant
        full_network = self._network.clone()
        outputs = [full_network.output(name).get_node().input_value(0) for name in output_names]
        network = self._openvino.Model(outputs, full_network.get_parameters())
        network.reshape([1, *input_shape])
        return self._core.compile_model(network, "CPU", config)
