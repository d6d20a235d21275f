"""`study`: running or resuming a paper's experiment, and writing its table and plot."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from roadscope.config import read_toml, validate_config
from roadscope.datasets.loader import load_datasets
from roadscope.errors import RoadscopeError
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.studies import detection
from roadscope.studies.results import RowResult, StudySummary
from roadscope.studies.runner import StudyRunner
from roadscope.studies.schema import (
    CSV_FILE,
    FORMAT_VERSION,
    MARKDOWN_FILE,
    PLOT_FILE,
    RESULT_FILE,
    STEPS_DIRECTORY,
    STUDY_CODEC,
    STUDY_FILE,
)
from roadscope.studies.self_supervised import FEW_SHOT_COUNT, run_self_supervised_study
from roadscope.studies.smoke_data import prepare_smoke_study
from roadscope.studies.vendors import recommend_strategy, run_vendors_study
from roadscope.training.options import RecipeOptions
from roadscope.training.recipe import Recipe, merge_overrides
from roadscope.training.recipe_file import compute_labels_hash
from roadscope.utils.files import (
    PathLike,
    check_no_overwrite,
    compute_content_hash,
    lock_directory,
    to_paths,
    write_text,
)
from roadscope.utils.progress import SILENT_REPORTER, Reporter

_DEFAULT_BASELINE_SEEDS = 3
_DETECTION_COLUMNS = ["map50", "map50_95", "f1", *(f"map50_{letter}" for letter in "abcdef")]
_PROBE_COLUMNS = [f"f1_{n}_{split}" for n in (FEW_SHOT_COUNT, "all") for split in ("val", "target")]


class _StudyDefinition(NamedTuple):
    run_rows: Callable[[StudyRunner, list[Path]], None]
    dataset_counts: range
    data_description: str
    columns: list[str] = _DETECTION_COLUMNS
    tested_column_count: int = 1  # the leading columns whose differences are tested


STUDIES = {
    "ablation": _StudyDefinition(
        detection.run_ablation_study, range(1, 7), "1 to 6 detection datasets"
    ),
    "vendors": _StudyDefinition(
        run_vendors_study, range(2, 3), "2 detection datasets, one from each vendor"
    ),
    "hazards": _StudyDefinition(
        detection.run_hazards_study, range(1, 7), "1 to 6 detection datasets"
    ),
    "fusion": _StudyDefinition(
        detection.run_fusion_study, range(1, 7), "1 to 6 detection datasets with range images"
    ),
    "compare": _StudyDefinition(detection.run_compare_study, range(7), "0 to 6 detection datasets"),
    "self-supervised": _StudyDefinition(
        run_self_supervised_study,
        range(1, 3),
        "a dataset of class directories, and optionally one of crack masks",
        columns=[*_PROBE_COLUMNS, "crack_f1"],
        tested_column_count=2,
    ),
}


@dataclass(frozen=True)
class StudyResult:
    results: list[RowResult]  # one for each row and seed
    table: list[list[str]]  # the formatted means, with a header row
    findings: list[str]  # the conclusions, as sentences


def study(
    name: str,
    data: PathLike | Sequence[PathLike] = (),
    *,
    output: PathLike,
    recipe: PathLike | None = None,
    seeds: int = 1,
    baseline_seeds: int | None = None,
    smoke: bool = False,
    presets: Sequence[str] | None = None,
    device: str | None = None,
    reporter: Reporter = SILENT_REPORTER,
    **options: Unpack[RecipeOptions],
) -> StudyResult:
    """Run the experiment `name` on `data`, or resume it, in the directory `output`.

    Every row is trained with `recipe`, overridden by `options`. Each row runs with `seeds` seeds,
    and the baseline with at least `baseline_seeds` (3 by default). `presets` selects the rows of
    the `compare` study. `smoke` runs a small version on simulated data.
    """
    output_directory, paths = Path(output), [path.resolve() for path in to_paths(data)]
    definition = _get_definition(name, len(paths), smoke)
    baseline_seeds = baseline_seeds or (1 if smoke else _DEFAULT_BASELINE_SEEDS)
    for parameter, count in (("seeds", seeds), ("baseline_seeds", baseline_seeds)):
        if count < 1:
            raise RoadscopeError(f"{parameter} must be at least 1, got {count}.")
    row_settings = _resolve_settings(
        Path(recipe) if recipe else None, {**options, "presets": presets, "device": device}
    )
    with lock_directory(output_directory):
        if smoke:
            paths, smoke_settings = prepare_smoke_study(name, output_directory)
            row_settings = smoke_settings | row_settings
        _initialize_directory(output_directory, _encode_study(name, paths, row_settings))
        runner = StudyRunner(output_directory, row_settings, seeds, baseline_seeds, reporter)
        definition.run_rows(runner, paths)
        summary = StudySummary(runner.results, definition.columns)
        if name == "vendors":
            findings = recommend_strategy(summary, paths)
        else:
            tested_columns = summary.columns[: definition.tested_column_count]
            findings = [summary.describe_differences(column) for column in tested_columns]
        findings += runner.caveats
        if smoke:
            findings.insert(0, "This is a smoke run on simulated data. Its metrics mean nothing.")
        table = summary.format_table()
        summary.save_plot(output_directory / PLOT_FILE, name)
        _write_markdown(output_directory / MARKDOWN_FILE, name, table, findings)
    return StudyResult(runner.results, table, findings)


def _get_definition(name: str, dataset_count: int, smoke: bool) -> _StudyDefinition:
    """Return the study `name`, after checking that it accepts `dataset_count` datasets."""
    if name not in STUDIES:
        raise RoadscopeError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    definition = STUDIES[name]
    if dataset_count not in ((0,) if smoke else definition.dataset_counts):
        raise RoadscopeError(
            f"The study {name!r} takes {definition.data_description}, or no data with smoke=True "
            f"(--smoke). Got {dataset_count}."
        )
    return definition


def _resolve_settings(recipe_path: Path | None, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated settings of `recipe_path`, with the `overrides` that are not None."""
    file_settings = read_toml(recipe_path) if recipe_path else {}
    if "data" in file_settings:
        raise RoadscopeError(
            f"A study takes its datasets as arguments. Remove `data` from {recipe_path}."
        )
    file_settings.pop("seed", None)  # each row sets the seed
    overrides = {key: value for key, value in overrides.items() if value is not None}
    settings = merge_overrides(file_settings, overrides)
    recipe_settings = {key: settings[key] for key in settings.keys() - {"presets", "device"}}
    validate_config(Recipe, recipe_settings | {"data": [{"path": ""}]}, "The recipe")
    return settings


def _encode_study(name: str, dataset_paths: list[Path], settings: dict[str, Any]) -> str:
    """Return the text of `study.json`, which has everything that determines the results."""
    checkpoint_paths = [
        resolve_checkpoint_path(settings[key])
        for key in ("start_from", "teacher")
        if key in settings
    ]
    labels_hash = compute_labels_hash(load_datasets(dataset_paths))
    content = {
        "format_version": FORMAT_VERSION,
        "study": name,
        "data": list(map(str, dataset_paths)),
        "settings": {key: value for key, value in settings.items() if key != "device"},
        "content": [labels_hash, *map(compute_content_hash, checkpoint_paths)],
    }
    return json.dumps(STUDY_CODEC.encode(content), default=str, indent=2, sort_keys=True)


def _initialize_directory(output_directory: Path, study_json: str) -> None:
    """Write `study.json`, after checking that the finished steps, which are reused, match it."""
    path = output_directory / STUDY_FILE
    if not path.exists():
        check_no_overwrite(output_directory, [CSV_FILE, MARKDOWN_FILE, PLOT_FILE])
    has_results = any(output_directory.glob(f"{STEPS_DIRECTORY}/*/{RESULT_FILE}"))
    if has_results and path.exists():
        STUDY_CODEC.decode_file(path.read_bytes(), path)  # raises for a newer or damaged file
    if has_results and not (path.exists() and path.read_text("utf-8") == study_json):
        raise RoadscopeError(
            f"{output_directory} holds a study with other data or settings. Repeat those in "
            f"{STUDY_FILE} to resume it, or choose another output directory."
        )
    write_text(path, study_json)


def _write_markdown(path: Path, title: str, table: list[list[str]], findings: list[str]) -> None:
    header, *rows = table
    lines = [f"| {' | '.join(cells)} |" for cells in (header, ["---"] * len(header), *rows)]
    write_text(path, "\n\n".join([f"# {title}", "\n".join(lines), *findings]) + "\n")
