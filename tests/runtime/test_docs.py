"""Consistency of the manual with the code."""

import inspect
import re
import shlex
from annotationlib import Format

import pytest
import typer

import roadscope
from roadscope.calibration.priors import CameraPriors
from roadscope.cli import app
from roadscope.config import validate_config
from roadscope.surveying.structures.options import Rating
from roadscope.utils.progress import SILENT_REPORTER

from helpers.paths import REPOSITORY_ROOT

DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(DOCS_DIRECTORY.glob("*.md"))]
TRAINING_MARKS = [pytest.mark.needs_module("torch"), pytest.mark.slow]
PUBLIC_FUNCTIONS = [
    *roadscope._RUNTIME_FUNCTIONS,
    *(pytest.param(name, marks=TRAINING_MARKS) for name in roadscope._TRAINING_FUNCTIONS),
]


def read_reference_section(heading):
    page = (DOCS_DIRECTORY / "python.md").read_text("utf-8")
    match = re.search(rf"^#+ {re.escape(heading)}\n(.*?)(?=^#+ |\Z)", page, re.M | re.S)
    assert match, f"python.md has no section {heading}"
    return match[1]


def parse_documented_signature(section):
    """Return the signature of the function that the Python block of `section` defines."""
    namespace = {"SILENT_REPORTER": SILENT_REPORTER}
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], namespace)
    *_, function = namespace.values()
    return inspect.signature(function, annotation_format=Format.STRING)


def list_parameters(signature):
    return [(item.name, item.kind, item.default) for item in signature.parameters.values()]


def list_table_keys(section):
    """Return the code-formatted names in the first column of the tables in `section`."""
    first_cells = re.findall(r"^\| (.*?) \|", section, re.M)
    return set(re.findall(r"`(\w+)`", "".join(first_cells)))


def test_documented_commands_parse():
    blocks = [
        block
        for page in PAGES
        for block in re.findall(r"```sh\n(.*?)```", page.read_text("utf-8"), re.S)
    ]
    lines = re.findall(r"(?:^|bin/|-m )roadscope (.*)", "".join(blocks).replace("\\\n", ""), re.M)
    commands = typer.main.get_command(app).commands
    assert {line.split()[0] for line in lines} >= commands.keys() - {"models"}
    for line in lines:
        name, *arguments = shlex.split(line, comments=True)
        commands[name].make_context(name, arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, target


def test_documented_survey_settings_match_code():
    page = (DOCS_DIRECTORY / "surveying.md").read_text("utf-8")
    defaults = dict(re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.M))
    assert defaults.keys() == Rating.model_fields.keys()
    assert validate_config(Rating, defaults, "") == Rating()
    for key in CameraPriors.model_fields:
        assert f"| `{key}` |" in page


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_python_reference_matches_signature(name):
    function = getattr(roadscope, name)
    section = read_reference_section(f"`{function.__name__}`")
    documented = parse_documented_signature(section)
    actual = inspect.signature(function, annotation_format=Format.STRING)
    assert list_parameters(documented) == list_parameters(actual)
    assert documented.return_annotation == actual.return_annotation


@pytest.mark.needs_module("torch")
@pytest.mark.slow
def test_python_reference_lists_training_keywords():
    from roadscope.training.options import RecipeOptions, TrainOptions

    recipe_keys = RecipeOptions.__optional_keys__
    assert list_table_keys(read_reference_section("`RecipeOptions`")) == recipe_keys
    additional_keys = TrainOptions.__optional_keys__ - recipe_keys
    assert list_table_keys(read_reference_section("`TrainOptions`")) == additional_keys
