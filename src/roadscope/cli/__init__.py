"""The command line. Each command calls the Python function of the same name."""

import sys
from importlib.metadata import version
from typing import Annotated

import typer

from roadscope.cli import detect, models, review, survey, train
from roadscope.errors import RoadscopeError

_RUNTIME_COMMANDS = (
    survey.survey,
    review.review,
    review.export_labels,
    detect.detect,
    detect.bench,
)
_TRAINING_COMMANDS = (
    train.train,
    train.pretrain,
    train.adapt,
    train.study,
    models.eval,
    models.export,
    models.models,
)

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for runtime_command in _RUNTIME_COMMANDS:
    app.command(rich_help_panel="Runtime commands")(runtime_command)
for training_command in _TRAINING_COMMANDS:
    app.command(rich_help_panel="Training commands (need the training extra)")(training_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"roadscope {version('roadscope')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn a dashcam recording into a map of road damage, offline."""


def main() -> None:
    """Run the command line, and exit with 0 on success, 1 if inputs were skipped, or 2 on error."""
    try:
        app(prog_name="roadscope")
    except (RoadscopeError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
