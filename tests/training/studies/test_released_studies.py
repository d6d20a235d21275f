"""Study directories that release 0.5.0 finished. The fixture omits the checkpoints' weights."""

import json

import pytest
from safetensors.torch import save_file

import roadscope
from roadscope.inference.metadata import parse_model_info
from roadscope.modeling.architecture import build_architecture_codec
from roadscope.modeling.builder import build_network

from helpers.paths import RELEASED_DIRECTORY
from helpers.released_training import ROOT_PLACEHOLDER

RELEASED_STUDIES = json.loads((RELEASED_DIRECTORY / "studies-1.json").read_text())


def restore_study(name, directory):
    """Write the released study `name` into `directory`, with random weights in its checkpoints."""
    for relative_path, text in RELEASED_STUDIES[name]["files"].items():
        (path := directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(ROOT_PLACEHOLDER, directory.as_posix()))
    for relative_path, metadata in RELEASED_STUDIES[name]["checkpoints"].items():
        architecture = build_architecture_codec(2).decode_json(metadata["architecture"])
        network = build_network(
            architecture, parse_model_info(metadata["roadscope"], relative_path)
        )
        save_file(network.state_dict(), directory / relative_path, metadata)


@pytest.mark.slow
@pytest.mark.parametrize("name", RELEASED_STUDIES)
def test_released_study_is_reused_without_running_any_step(tmp_path, name):
    restore_study(name, tmp_path)
    expected_paths = set(tmp_path.glob("runs/**/*"))
    roadscope.study(name, output=tmp_path, smoke=True, epochs=1)
    assert set(tmp_path.glob("runs/**/*")) == expected_paths
    assert (tmp_path / "results.csv").read_text() == RELEASED_STUDIES[name]["results_csv"]


@pytest.mark.parametrize(
    ("relative_path", "old_text", "new_text", "message"),
    [
        (
            "runs/2d-seed-0-scores/result.json",
            "map50_95",
            "ap",
            "missing key 'map50_95', unknown key 'ap'",
        ),
        ("study.json", '"content"', '"hashes"', "missing key 'content', unknown key 'hashes'"),
        ("study.json", '"format_version": 1', '"format_version": 2', "has study format 2"),
    ],
)
def test_damaged_or_newer_study_is_rejected(tmp_path, relative_path, old_text, new_text, message):
    restore_study("fusion", tmp_path)
    path = tmp_path / relative_path
    path.write_text(path.read_text().replace(old_text, new_text))
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.study("fusion", output=tmp_path, smoke=True, epochs=1)
