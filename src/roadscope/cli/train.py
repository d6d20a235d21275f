"""The `train`, `pretrain`, `adapt` and `study` commands.

An option that the user omits is passed as None, so that the recipe's value or the default applies.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, cast

from typer import Argument, Option

import roadscope
from roadscope.cli.console import ConsoleReporter
from roadscope.cli.options import BUNDLED_NAMES_HELP, DATA_HELP, PromptsOption, SourcesOption
from roadscope.cli.tables import print_table
from roadscope.errors import RoadscopeError
from roadscope.labels import CLASS_LISTS
from roadscope.utils.progress import SILENT_REPORTER, Reporter

if TYPE_CHECKING:
    from roadscope.inference.metadata import InputModality
    from roadscope.modeling.architecture import PaperModule
    from roadscope.training.recipe import Strategy, TaskName

_TRANSFER_PANEL = "Transfer learning"

RunDirectoryOption = Annotated[Path, Option("--output", "-o", help="Run directory.")]
RecipeOption = Annotated[Path | None, Option(help="TOML file of training settings.")]
PresetOption = Annotated[str | None, Option(help="Architecture; `roadscope models` lists them.")]
BackboneOption = Annotated[str | None, Option(help="Any timm backbone, or a ViT preset.")]
StartFromOption = Annotated[
    Path | None,
    Option(
        help=f"Initial weights: {BUNDLED_NAMES_HELP}, or a checkpoint.",
        rich_help_panel=_TRANSFER_PANEL,
    ),
]
TeacherOption = Annotated[
    Path | None,
    Option(
        help=f"Detector to distill from: {BUNDLED_NAMES_HELP}, or a checkpoint.",
        rich_help_panel=_TRANSFER_PANEL,
    ),
]
PretrainedOption = Annotated[
    bool | None,
    Option(
        "--pretrained/--scratch", help="Download the backbone's weights, or use random weights."
    ),
]
EpochsOption = Annotated[int | None, Option(help="Training budget in epochs.")]
MinutesOption = Annotated[float | None, Option(help="Training budget in minutes.")]
InputSizeOption = Annotated[
    int | None, Option(help="The network's input has about this number squared of pixels.")
]
BatchSizeOption = Annotated[int | None, Option(help="Images per training step.")]
SeedOption = Annotated[int | None, Option(help="Random seed.", show_default="0")]
DeviceOption = Annotated[
    str | None, Option(help="cpu, cuda or mps.", show_default="the fastest available")
]
RenameOption = Annotated[
    list[str] | None, Option(help="OLD=NEW: read the class OLD as NEW. Can be repeated.")
]


def train(
    data: Annotated[list[Path] | None, Argument(help=DATA_HELP)] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="Run directory.", show_default="inside a survey's directory"),
    ] = None,
    recipe: RecipeOption = None,
    data_root: Annotated[
        Path | None, Option(help="Directory that the recipe's dataset paths are relative to.")
    ] = None,
    task: Annotated[
        str | None,
        Option(help="detect, classify or segment.", show_default="inferred from the data"),
    ] = None,
    preset: PresetOption = None,
    backbone: BackboneOption = None,
    modules: Annotated[
        str | None, Option(help="Comma-separated modules to add: msca, sadh, pma, avd.")
    ] = None,
    pretrained: PretrainedOption = None,
    classes: Annotated[
        str | None,
        Option(help="Comma-separated classes to train, or one of asphalt, concrete and hazards."),
    ] = None,
    rename: RenameOption = None,
    balance_classes: Annotated[
        bool | None, Option("--balance-classes", help="Oversample images of rare classes.")
    ] = None,
    inputs: Annotated[
        str | None, Option(help="Input channels: photo, range or fused.", show_default="photo")
    ] = None,
    max_shrink: Annotated[
        float | None, Option(help="Maximum downscale factor. Larger images are tiled.")
    ] = None,
    start_from: StartFromOption = None,
    teacher: TeacherOption = None,
    strategy: Annotated[
        str | None,
        Option(
            help="fine-tune, freeze, imitate, retain or replay.", rich_help_panel=_TRANSFER_PANEL
        ),
    ] = None,
    replay: Annotated[
        list[Path] | None,
        Option(
            help="Dataset that the initial model was trained on. Can be repeated.",
            rich_help_panel=_TRANSFER_PANEL,
        ),
    ] = None,
    replay_share: Annotated[
        float | None,
        Option(
            help="Fraction of the --replay datasets to use.",
            show_default="1",
            rich_help_panel=_TRANSFER_PANEL,
        ),
    ] = None,
    prompts: PromptsOption = None,
    sources: SourcesOption = None,
    epochs: EpochsOption = None,
    minutes: MinutesOption = None,
    input_size: InputSizeOption = None,
    batch_size: BatchSizeOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
    compile: Annotated[bool, Option("--compile", help="Use torch.compile.")] = False,
) -> None:
    """Train a model, or fine-tune one on a reviewed survey. Repeat the command to resume."""
    reporter = _set_up_process(device)
    # The casts are safe: the recipe validates these values, and names the valid ones on error.
    result = roadscope.train(
        data or (),
        output=output,
        recipe=recipe,
        data_root=data_root,
        task=cast("TaskName | None", task),
        preset=preset,
        backbone=backbone,
        modules=cast("list[PaperModule] | None", _parse_list(modules)),
        pretrained=pretrained,
        classes=classes if classes in CLASS_LISTS else _parse_list(classes),
        rename=_parse_renames(rename),
        balance_classes=balance_classes,
        inputs=cast("InputModality | None", inputs),
        max_shrink=max_shrink,
        start_from=start_from,
        teacher=teacher,
        strategy=cast("Strategy | None", strategy),
        replay=replay,
        replay_share=replay_share,
        prompts=prompts,
        sources=sources,
        epochs=epochs,
        minutes=minutes,
        input_size=input_size,
        batch_size=batch_size,
        seed=seed,
        device=device,
        compile=compile,
        reporter=reporter,
    )
    if result.model and result.map50:
        _print_fine_tuning_scores(result.map50, reporter, has_replay=bool(replay))
        reporter.log_message(f"Wrote {result.model}, for `roadscope survey --model`.")
    else:
        reporter.log_message(
            f"Wrote {result.checkpoint}. `roadscope export` converts it to an ONNX model."
        )


def pretrain(
    output: RunDirectoryOption,
    images: Annotated[
        list[Path] | None, Argument(help="Photos, videos, or directories of them.")
    ] = None,
    recipe: RecipeOption = None,
    preset: PresetOption = None,
    pretrained: PretrainedOption = None,
    start_from: StartFromOption = None,
    epochs: EpochsOption = None,
    minutes: MinutesOption = None,
    input_size: InputSizeOption = None,
    batch_size: BatchSizeOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
) -> None:
    """Pretrain a ViT encoder on unlabeled images."""
    reporter = _set_up_process(device)
    result = roadscope.pretrain(
        images or (),
        output=output,
        recipe=recipe,
        preset=preset,
        pretrained=pretrained,
        start_from=start_from,
        epochs=epochs,
        minutes=minutes,
        input_size=input_size,
        batch_size=batch_size,
        seed=seed,
        device=device,
        reporter=reporter,
    )
    reporter.log_message(f"Wrote {result.checkpoint}, for `roadscope train --start-from`.")


def adapt(
    checkpoint: Annotated[Path, Argument(help="A ViT encoder, classifier or segmenter.")],
    source: Annotated[Path, Argument(help="Images from the domain that it was trained on.")],
    target: Annotated[Path, Argument(help="Images from the new region or camera.")],
    output: RunDirectoryOption,
    recipe: RecipeOption = None,
    epochs: EpochsOption = None,
    minutes: MinutesOption = None,
    batch_size: BatchSizeOption = None,
    seed: SeedOption = None,
    device: DeviceOption = None,
) -> None:
    """Learn prompts that adapt a frozen encoder to a new domain, without labels."""
    reporter = _set_up_process(device)
    result = roadscope.adapt(
        checkpoint,
        source,
        target,
        output=output,
        recipe=recipe,
        epochs=epochs,
        minutes=minutes,
        batch_size=batch_size,
        seed=seed,
        device=device,
        reporter=reporter,
    )
    reporter.log_message(
        f"Wrote {result.checkpoint}, for --prompts in `train`, `eval` and `export`."
    )


def study(
    name: Annotated[
        str, Argument(help="ablation, vendors, hazards, fusion, compare or self-supervised.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="Study directory.")],
    data: Annotated[list[Path] | None, Argument(help="Datasets of the study.")] = None,
    smoke: Annotated[
        bool, Option("--smoke", help="Run a small version on simulated data.")
    ] = False,
    recipe: RecipeOption = None,
    seeds: Annotated[int, Option(help="Number of seeds for each row of the results.")] = 1,
    baseline_seeds: Annotated[
        int | None, Option(help="Minimum number of seeds for the baseline.", show_default="3")
    ] = None,
    preset: PresetOption = None,
    presets: Annotated[str | None, Option(help="Comma-separated presets for `compare`.")] = None,
    backbone: BackboneOption = None,
    pretrained: PretrainedOption = None,
    start_from: StartFromOption = None,
    teacher: TeacherOption = None,
    rename: RenameOption = None,
    epochs: EpochsOption = None,
    minutes: MinutesOption = None,
    input_size: InputSizeOption = None,
    batch_size: BatchSizeOption = None,
    device: DeviceOption = None,
) -> None:
    """Run a paper's experiment on your data. Repeat the command to resume."""
    reporter = _set_up_process(device)
    result = roadscope.study(
        name,
        data or (),
        output=output,
        smoke=smoke,
        recipe=recipe,
        seeds=seeds,
        baseline_seeds=baseline_seeds,
        preset=preset,
        presets=_parse_list(presets),
        backbone=backbone,
        pretrained=pretrained,
        start_from=start_from,
        teacher=teacher,
        rename=_parse_renames(rename),
        epochs=epochs,
        minutes=minutes,
        input_size=input_size,
        batch_size=batch_size,
        device=device,
        reporter=reporter,
    )
    print_table(name, result.table[0], result.table[1:])
    print("\n".join(result.findings))
    reporter.log_message(f"Wrote results.csv, results.md and results.png in {output}")


def _set_up_process(device: str | None) -> Reporter:
    """Tune this process's allocator for training on `device`, and return its reporter.

    Under `torchrun`, only rank 0 reports.
    """
    try:
        from roadscope.training.hardware import configure_malloc
    except ModuleNotFoundError:
        pass  # The training function reports the missing extra when it is called.
    else:
        configure_malloc(device)
    return ConsoleReporter() if os.environ.get("RANK", "0") == "0" else SILENT_REPORTER


def _parse_list(text: str | None) -> list[str] | None:
    """Return the non-empty items of the comma-separated `text`, or None if `text` is None."""
    if text is None:
        return None
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_renames(values: list[str] | None) -> dict[str, str] | None:
    """Return a mapping from OLD to NEW for the values of `--rename`, or None if there are none."""
    renames = {}
    for value in values or []:
        if value.count("=") != 1:
            raise RoadscopeError(f"--rename must have the form OLD=NEW, got {value!r}.")
        old_name, new_name = value.split("=")
        renames[old_name.strip()] = new_name.strip()
    return renames or None


def _print_fine_tuning_scores(
    map50: dict[str, tuple[float | None, float | None]], reporter: Reporter, has_replay: bool
) -> None:
    """Print each dataset's mAP@0.5 before and after. The first entry of `map50` is the survey's."""
    rows = [(dataset_name, *scores) for dataset_name, scores in map50.items()]
    print_table("mAP@0.5 on held-out frames", ("", "before", "after"), rows)
    _, initial_score, tuned_score = rows[0]
    if (tuned_score or 0) <= (initial_score or 0):
        reporter.log_message(
            "The model is no better on the held-out frames. Review more frames before you use it."
        )
    if not has_replay:
        reporter.log_message(
            "To measure the accuracy lost on other cameras, pass the original data with --replay."
        )
