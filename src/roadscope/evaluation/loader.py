"""Loading a model and the datasets to evaluate it on."""

from collections.abc import Collection, Sequence
from pathlib import Path

from roadscope.datasets.cleaning import drop_unreadable_samples
from roadscope.datasets.loader import load_datasets
from roadscope.datasets.samples import Dataset
from roadscope.datasets.splits import ensure_splits
from roadscope.errors import RoadscopeError
from roadscope.inference.bundled import CHECKPOINT_SUFFIX
from roadscope.inference.loader import DEFAULT_ENGINE, load_model
from roadscope.inference.model import Model


def load_model_or_checkpoint(
    path: Path, engine: str = DEFAULT_ENGINE, prompts: Path | None = None
) -> Model:
    """Load an ONNX model on `engine`, or a checkpoint, with optional `prompts`, on PyTorch."""
    if path.suffix != CHECKPOINT_SUFFIX:
        if prompts:
            raise RoadscopeError(
                f"prompts requires a checkpoint, got {path}. To build prompts into an ONNX model, "
                "pass prompts (--prompts) to `export`."
            )
        return load_model(path, engine)
    # These modules import PyTorch, which is slow and only needed for checkpoints.
    from roadscope.modeling.deployable import TorchEngine
    from roadscope.modeling.prompt_checkpoint import load_checkpoint_with_prompts

    checkpoint = load_checkpoint_with_prompts(path, prompts)
    return Model(TorchEngine(checkpoint.model, checkpoint.info))


def load_eval_datasets(
    model: Model, paths: Sequence[Path], classes: Sequence[str] | None, splits: Collection[str]
) -> list[Dataset]:
    """Load `paths`, split them as `train` does, and drop the unreadable images of `splits`."""
    datasets = load_datasets(paths, classes, aliases=model.info.aliases)
    for dataset in datasets:
        ensure_splits(dataset)
        drop_unreadable_samples(dataset, splits, model.open_image)
    return datasets
