"""Finding the checkpoint of the model that made a survey."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from roadscope.inference.bundled import (
    BUNDLED_MODEL_NAMES,
    CHECKPOINT_SUFFIX,
    DEFAULT_MODEL_NAME,
    get_bundled_name,
)
from roadscope.inference.loader import (
    compute_model_hash,
    resolve_checkpoint_path,
    resolve_model_path,
)
from roadscope.modeling.checkpoint import load_checkpoint
from roadscope.surveying.storage.paths import SurveyPaths
from roadscope.surveying.storage.source_resolver import list_source_roots
from roadscope.surveying.storage.store import SurveyFile
from roadscope.surveying.structures.metadata import SurveyMetadata
from roadscope.training.tasks.base import Task
from roadscope.utils.progress import Reporter


def select_initial_checkpoint(
    survey_directories: Sequence[Path], survey_files: Sequence[SurveyFile], reporter: Reporter
) -> Path:
    """Return the checkpoint of the model that made the first survey, or else a bundled one.

    The choice and its reason are logged to `reporter`.
    """
    directory, metadata = survey_directories[0], survey_files[0].metadata
    if len({survey_file.metadata.model_sha256 for survey_file in survey_files}) > 1:
        reporter.log_message(
            f"The surveys were made with different models. That of {directory} is used."
        )
    model_path = _find_model(directory, metadata)
    if model_path and (name := get_bundled_name(model_path)):
        reporter.log_message(f"Starting from {name}, which made the survey.")
        return resolve_checkpoint_path(name)
    if model_path and (checkpoint := _find_adjacent_checkpoint(model_path, metadata)):
        reporter.log_message(f"Starting from {checkpoint}, next to the model that made the survey.")
        return checkpoint

    fallback_name = DEFAULT_MODEL_NAME
    if model_path:
        origin = f"{model_path}, which has no checkpoint of the same classes next to it"
    elif metadata.model and metadata.model in BUNDLED_MODEL_NAMES:
        origin, fallback_name = f"the {metadata.model} of another release", metadata.model
    elif metadata.model:
        origin = f"{metadata.model}, which has moved or changed"
    else:
        version = metadata.roadscope_version
        origin = f"roadscope {version} and a model that this release does not bundle"
    reporter.log_message(
        f"The survey was made with {origin}. Fine-tuning starts from, and compares with, the "
        f"bundled {fallback_name}. Pass start_from (--start-from) to use another checkpoint."
    )
    return resolve_checkpoint_path(fallback_name)


def _find_model(survey_directory: Path, metadata: SurveyMetadata) -> Path | None:
    """Return the ONNX file whose hash is `metadata.model_sha256`, or None."""
    for path in _iterate_model_candidates(survey_directory, metadata):
        if path.is_file() and compute_model_hash(path) == metadata.model_sha256:
            return path if get_bundled_name(path) else path.resolve()
    return None


def _iterate_model_candidates(survey_directory: Path, metadata: SurveyMetadata) -> Iterator[Path]:
    yield from map(resolve_model_path, BUNDLED_MODEL_NAMES)
    if metadata.model:
        yield from (root / metadata.model for root in list_source_roots(survey_directory, metadata))
    yield from SurveyPaths(survey_directory).list_tuned_models()


def _find_adjacent_checkpoint(model_path: Path, metadata: SurveyMetadata) -> Path | None:
    """Return the checkpoint with the stem of `model_path`, or that of its run directory."""
    expected_classes = tuple(metadata.settings.model_classes)
    for path in (model_path.with_suffix(CHECKPOINT_SUFFIX), model_path.with_name(Task.result_file)):
        if path.is_file() and load_checkpoint(path).info.classes == expected_classes:
            return path
    return None
