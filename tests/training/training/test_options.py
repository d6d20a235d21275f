"""The keyword options and the manual's recipe tables agree with `Recipe`."""

import re
import tomllib

import pytest

from roadscope.errors import RoadscopeError
from roadscope.training.api import adapt, pretrain, train
from roadscope.training.options import RecipeOptions
from roadscope.training.recipe import Augmentation, DataSource, Distillation, Pretraining, Recipe

from helpers.paths import REPOSITORY_ROOT

NESTED_TABLES = {"data", "distillation", "pretraining", "augmentation"}


def read_documented_defaults(heading):
    """Return the defaults in the table under `heading`. A cell that is not code stands for None."""
    manual = (REPOSITORY_ROOT / "docs" / "training.md").read_text(encoding="utf-8")
    section = manual.split(f"\n### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \|", section, re.MULTILINE)
    return {
        key: tomllib.loads(f"value = {cell.strip('`')}")["value"] if cell.startswith("`") else None
        for key, cell in rows
    }


def test_recipe_options_are_the_recipe_fields():
    assert RecipeOptions.__optional_keys__ == Recipe.model_fields.keys() - {"data"}


@pytest.mark.parametrize(
    ("heading", "settings_type"),
    [
        ("Top-level keys", Recipe),
        ("`[[data]]`", DataSource),
        ("`[distillation]`", Distillation),
        ("`[pretraining]`", Pretraining),
        ("`[augmentation]`", Augmentation),
    ],
)
def test_manual_lists_each_recipe_key_with_its_default(heading, settings_type):
    defaults = settings_type.model_construct().model_dump(mode="json")
    expected = {key: defaults.get(key) for key in settings_type.model_fields.keys() - NESTED_TABLES}
    assert read_documented_defaults(heading) == expected


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((), {}, "data is empty"),
        ("data", {"replay": "old", "replay_share": 0}, "replay_share .* at most 1, got 0"),
        ("data", {"replay_share": 0.5}, r"as replay \(--replay\)"),
        ("data", {"prompts": "prompts.safetensors"}, r"start_from \(--start-from\)"),
        ("data", {"device": "gpu"}, "device must be .* got 'gpu'"),
        ("data", {"epoch": 1}, "epoch: no such setting"),
    ],
)
def test_train_error_names_python_parameter(tmp_path, data, options, message):
    with pytest.raises(RoadscopeError, match=message):
        train(data, output=tmp_path, **options)


def test_pretrain_and_adapt_reject_options_that_they_set(tmp_path):
    with pytest.raises(RoadscopeError, match="got task='detect'"):
        pretrain("images", output=tmp_path, task="detect")
    with pytest.raises(RoadscopeError, match="got start_from='other'"):
        adapt("encoder", "source", "target", output=tmp_path, start_from="other")
