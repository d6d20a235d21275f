"""Road damage detection and surveying from dashcam recordings.

Each command is a function of this package. A function's module is imported on first access, so that
`detect` does not load the GIS libraries and the runtime functions do not need PyTorch.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from roadscope.errors import RoadscopeError

if TYPE_CHECKING:
    from roadscope.datasets.export import export_labels as export_labels
    from roadscope.detecting.api import detect as detect
    from roadscope.detecting.api import predict as predict
    from roadscope.evaluation.api import evaluate as evaluate
    from roadscope.exporting.api import export as export
    from roadscope.finetuning.api import train as train
    from roadscope.inference.benchmark import bench as bench
    from roadscope.inference.loader import load_model as load_model
    from roadscope.modeling.profiling import models as models
    from roadscope.reviewing.server import review as review
    from roadscope.simulation.demo import demo as demo
    from roadscope.studies.api import study as study
    from roadscope.surveying.pipeline import survey as survey
    from roadscope.training.api import adapt as adapt
    from roadscope.training.api import pretrain as pretrain

    eval = evaluate

_RUNTIME_FUNCTIONS = {
    "survey": "surveying.pipeline.survey",
    "demo": "simulation.demo.demo",
    "detect": "detecting.api.detect",
    "predict": "detecting.api.predict",
    "load_model": "inference.loader.load_model",
    "bench": "inference.benchmark.bench",
    "review": "reviewing.server.review",
    "export_labels": "datasets.export.export_labels",
}
_TRAINING_FUNCTIONS = {
    "train": "finetuning.api.train",
    "pretrain": "training.api.pretrain",
    "adapt": "training.api.adapt",
    "study": "studies.api.study",
    "eval": "evaluation.api.evaluate",
    "evaluate": "evaluation.api.evaluate",
    "export": "exporting.api.export",
    "models": "modeling.profiling.models",
}


def _import_function(name: str) -> Any:
    qualified_name = (_RUNTIME_FUNCTIONS | _TRAINING_FUNCTIONS)[name]
    module_name, _, function_name = qualified_name.rpartition(".")
    return getattr(import_module(f"roadscope.{module_name}"), function_name)


def _create_missing_extra_stub(name: str, cause: ModuleNotFoundError) -> Callable[..., NoReturn]:
    """Return a function that raises when it is called, so that `hasattr` and `help` do not."""

    def raise_missing_extra(*args: object, **kwargs: object) -> NoReturn:
        raise RoadscopeError(
            f"`{name}` needs the training extra ({cause.name} is missing). "
            'In roadscope\'s source directory, run: pip install ".[train]"'
        ) from cause

    return raise_missing_extra


def __getattr__(name: str) -> Any:
    if name in _RUNTIME_FUNCTIONS:
        return _import_function(name)
    if name not in _TRAINING_FUNCTIONS:
        raise AttributeError(f"module 'roadscope' has no attribute {name!r}")
    try:
        return _import_function(name)
    except ModuleNotFoundError as error:
        return _create_missing_extra_stub(name, error)


def __dir__() -> list[str]:
    return [*_RUNTIME_FUNCTIONS, *_TRAINING_FUNCTIONS, "RoadscopeError"]
