"""The studies that vary a detector's modules, inputs or preset."""

from itertools import combinations
from pathlib import Path
from string import ascii_lowercase

from roadscope.errors import RoadscopeError
from roadscope.inference.metadata import InputModality, ModelInfo
from roadscope.labels import DAMAGE_LABELS
from roadscope.modeling.architecture import Architecture, PaperModule
from roadscope.modeling.builder import build_network
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.presets import PRESETS, get_preset
from roadscope.studies.results import RowResult
from roadscope.studies.runner import StudyRunner
from roadscope.training.initialization import SCANNER_MAX_SHRINK
from roadscope.training.options import TrainOptions

_INPUTS_BY_ROW: dict[str, InputModality] = {"2D": "photo", "3D": "range", "fused": "fused"}
_MSCA_PAPER_MODULES: tuple[PaperModule, ...] = ("msca", "sadh")
_AVD_PAPER_MODULES: tuple[PaperModule, ...] = ("pma", "avd")


def run_ablation_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Run Table 3 of the MSCA paper. Without a `teacher` setting, a teacher is trained first."""
    student_settings = runner.get_preset_settings("yolov8s")
    teacher = runner.settings.pop("teacher", None)  # only the MGKD rows may use it
    if teacher is None:
        student_preset = {**student_settings, **runner.settings}.get("preset")
        has_larger_preset = student_preset in ("yolov8s", "msca-sadh-s")
        overrides: TrainOptions = {"modules": _MSCA_PAPER_MODULES}
        if has_larger_preset:
            overrides |= {"preset": "msca-sadh-l", "start_from": None}
        else:
            runner.caveats.append(
                "The teacher is no larger than its student. Pass teacher (--teacher) to use a "
                "larger one."
            )
        teacher, _ = runner.train_cached("teacher", dataset_paths, **overrides)
    for components in _list_subsets(*_MSCA_PAPER_MODULES, "mgkd"):
        settings = student_settings.copy()
        settings["modules"] = [module for module in _MSCA_PAPER_MODULES if module in components]
        if "mgkd" in components:
            settings["teacher"] = teacher
        for seed in runner.get_seeds(is_baseline=not components):
            runner.run_detector_row(
                _format_row_name(components),
                seed,
                dataset_paths,
                _assign_column_suffixes(dataset_paths),
                **settings,
            )


def run_hazards_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Run Table 4 of the AVD-YOLO paper."""
    settings, eval_paths = (
        runner.get_preset_settings("yolov5s"),
        _assign_column_suffixes(dataset_paths),
    )
    for modules in _list_subsets(*_AVD_PAPER_MODULES):
        settings["modules"] = modules
        for seed in runner.get_seeds(is_baseline=not modules):
            row = _format_row_name(modules)
            runner.run_detector_row(row, seed, dataset_paths, eval_paths, **settings)


def run_fusion_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Compare photos, range images and both together as the detector's input."""
    settings, eval_paths = (
        runner.get_preset_settings("yolo11n"),
        _assign_column_suffixes(dataset_paths),
    )
    settings["max_shrink"] = runner.settings.get("max_shrink", SCANNER_MAX_SHRINK)
    for row, inputs in _INPUTS_BY_ROW.items():
        settings["inputs"] = inputs
        for seed in runner.get_seeds(is_baseline=inputs == "photo"):
            runner.run_detector_row(row, seed, dataset_paths, eval_paths, **settings)


def run_compare_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Train each preset with one recipe. Without datasets, measure only size and latency."""
    if runner.settings.keys() & {"start_from", "backbone"}:
        raise RoadscopeError(
            "The study 'compare' builds each preset's own network, so it takes neither start_from "
            "(--start-from) nor backbone (--backbone)."
        )
    names = runner.settings.pop("presets", None) or [
        name
        for name, preset in PRESETS.items()
        if not (dataset_paths and preset.architecture.encoder)
    ]
    presets = {name: get_preset(name) for name in names}  # rejects a bad name before any row runs
    eval_paths = _assign_column_suffixes(dataset_paths)
    for name, (architecture, input_size) in presets.items():
        if dataset_paths:
            for seed in runner.get_seeds(is_baseline=name == names[0]):
                runner.run_detector_row(
                    name, seed, dataset_paths, eval_paths, preset=name, task="detect"
                )
        else:
            checkpoint = _build_untrained_checkpoint(
                architecture, runner.settings.get("input_size", input_size)
            )
            runner.add_result(RowResult(name, 0, {}, runner.measure_costs(checkpoint)))


def _build_untrained_checkpoint(architecture: Architecture, input_size: int) -> Checkpoint:
    task = "classify" if architecture.encoder else "detect"
    info = ModelInfo.model_validate(
        {"task": task, "classes": DAMAGE_LABELS, "input_size": input_size}
    )
    return Checkpoint(build_network(architecture, info).eval(), architecture, info)


def _list_subsets[T](*components: T) -> list[tuple[T, ...]]:
    """Return every subset of `components`, by increasing size."""
    sizes = range(len(components) + 1)
    return [subset for size in sizes for subset in combinations(components, size)]


def _format_row_name(components: tuple[str, ...]) -> str:
    return " + ".join(component.upper() for component in components) or "baseline"


def _assign_column_suffixes(paths: list[Path]) -> dict[str, Path]:
    """Return `paths` by column suffix: none for a single dataset, and a letter each for several."""
    return {"": paths[0]} if len(paths) == 1 else dict(zip(ascii_lowercase, paths, strict=False))
