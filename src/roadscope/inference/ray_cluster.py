"""Distributed inference on a Ray cluster whose nodes see the inputs under the same paths."""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from roadscope.errors import RoadscopeError
from roadscope.inference.loader import load_model
from roadscope.inference.model import Model

_MAX_RETRIES = 5  # for a task whose worker or node died
_GPUS_PER_TASK = 0.25
_MAX_PENDING_TASKS_PER_CPU = 4

_worker_models: dict[tuple[str, str], Model] = {}  # a worker's cache, by model hash and engine


class Cluster:
    """Runs functions of `model` as Ray tasks. Each worker loads the model once, on `engine`."""

    def __init__(self, ray: Any, model: Model, engine: str) -> None:
        if model.path is None:
            raise RoadscopeError("ray needs a model that was loaded from a file.")
        self._ray = ray
        self._model_arguments = (ray.put(model.path.read_bytes()), model.sha256, engine)
        uses_gpu = "CUDA" in model.engine.name or "TensorRT" in model.engine.name
        self._remote_function = ray.remote(
            num_gpus=_GPUS_PER_TASK * uses_gpu, max_retries=_MAX_RETRIES, max_calls=0
        )(_run_task)

    def map[Item, Result](
        self, function: Callable[[Model, Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(model, item)` for each item, in order, with bounded prefetching."""
        pending: deque[Any] = deque()
        try:
            for item in items:
                pending.append(
                    self._remote_function.remote(function, item, Path.cwd(), *self._model_arguments)
                )
                cpu_count = self._ray.cluster_resources().get("CPU", 1)
                if len(pending) > _MAX_PENDING_TASKS_PER_CPU * cpu_count:
                    yield self._ray.get(pending.popleft())
            while pending:
                yield self._ray.get(pending.popleft())
        except self._ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise RoadscopeError(f"A task on the Ray cluster failed: {cause}") from None


@contextmanager
def open_cluster(address: str | None, model: Model, engine: str) -> Iterator[Cluster | None]:
    """Connect to the Ray cluster at `address`, or yield None if `address` is None.

    A connection that the caller has already made is reused, and is left open.
    """
    if address is None:
        yield None
        return
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"  # for this process only
    try:
        ray = import_module("ray")
    except ImportError:
        raise RoadscopeError(
            'ray (--ray) needs Ray, which is not installed. Run: pip install ".[ray]"'
        ) from None
    is_new_connection = not ray.is_initialized()
    try:
        if is_new_connection:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise RoadscopeError(f"There is no Ray cluster at {address}: {error}") from None
    try:
        yield Cluster(ray, model, engine)
    finally:
        if is_new_connection:
            ray.shutdown()


def _run_task[Item, Result](
    function: Callable[[Model, Item], Result],
    item: Item,
    working_directory: Path,
    model_bytes: bytes,
    model_hash: str,
    engine: str,
) -> Result:
    if not working_directory.is_dir():
        raise RoadscopeError(
            f"{working_directory} does not exist on a node. Every node needs the same paths."
        )
    if (model_hash, engine) not in _worker_models:
        with TemporaryDirectory() as temporary_directory:
            model_path = Path(temporary_directory, "model.onnx")
            model_path.write_bytes(model_bytes)
            _worker_models[model_hash, engine] = load_model(model_path, engine, workers=1)
    with chdir(working_directory):
        return function(_worker_models[model_hash, engine], item)
