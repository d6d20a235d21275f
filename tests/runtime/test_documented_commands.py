"""The manual's commands, run in page order on synthetic inputs."""

import json
import re
import shlex
import shutil
import signal
import webbrowser
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
import pytest
import shapely
from pyogrio import raw

import roadscope
from roadscope.cli import app
from roadscope.inference.loader import resolve_checkpoint_path
from roadscope.media.live import is_live_source
from roadscope.studies.smoke_data import prepare_smoke_study

from helpers.paths import REPOSITORY_ROOT
from helpers.simulated_surveys import read_csv
from helpers.synthetic_datasets import write_voc_dataset

pytestmark = pytest.mark.slow

SHORT_RUN_OPTIONS = ["--epochs", "1", "--batch-size", "4"]


def read_code_blocks(page, language):
    text = (REPOSITORY_ROOT / page).read_text("utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def run_documented_commands(pages, options_by_prefix):
    """Run each command of `pages` once, with the options of the first prefix that it matches."""
    script = "".join(read_code_blocks(page, "sh") for page in pages)
    for line in dict.fromkeys(re.findall(r"^roadscope ([^#\n]*[^#\s])", script, re.M)):
        # The manual's example run directory ends in 1a2b3c4d; substitute the actual one.
        arguments = shlex.split(
            re.sub(r"\S+1a2b3c4d", lambda _: f"{next(Path().glob('*/models/r*'))}", line)
        )
        if {"tensorrt", "study"} & set(arguments) or any(map(is_live_source, arguments)):
            continue
        extra_options = next(
            (options for prefix, options in options_by_prefix.items() if line.startswith(prefix)),
            [],
        )
        assert not app([*arguments, *extra_options], standalone_mode=False), line


def simulate_reviewer(url):
    """Add a pothole to the first 10 and last 3 frames and mark them checked, then press Ctrl+C."""
    frame_count = int(re.search(rb'"frameCount":(\d+)', urlopen(url).read())[1])
    added_pothole = {"verdict": "accepted", "label": "pothole", "box": [280, 260, 360, 300]}
    for frame_index in [*range(10), *range(frame_count - 3, frame_count)]:
        for decision in (added_pothole, {"verdict": "checked"}):
            body = json.dumps(decision | {"frame": frame_index}).encode()
            urlopen(Request(f"{url}decide", body, {"Content-Type": "application/json"})).read()
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def example_inputs(tmp_path, monkeypatch, simulated_drive):
    monkeypatch.chdir(tmp_path)
    Path("DCIM").mkdir()
    for source in (simulated_drive.clips[1], simulated_drive.gpx):
        shutil.copy(source, "DCIM")
    shutil.copy(simulated_drive.clips[0], "drive.mp4")
    shutil.copy(simulated_drive.gpx, "track.gpx")
    write_voc_dataset(tmp_path, photos=8)


@pytest.mark.needs_module("torch")
def test_documented_survey_workflow_runs(simulated_drive, monkeypatch):
    road = simulated_drive.drive.road
    centerline = shapely.LineString(
        road.projection.unproject(road.to_plane(np.arange(0, 130, 5), 0))
    )
    layer = {"geometry_type": "LineString", "crs": "EPSG:4326"}
    raw.write("centrelines.gpkg", shapely.to_wkb([centerline]), [np.array([7])], ["id"], **layer)
    monkeypatch.setattr(webbrowser, "open", simulate_reviewer)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    pages = [
        "README.md",
        *(f"docs/{name}.md" for name in ("surveying", "reviewing", "detecting", "deployment")),
    ]
    run_documented_commands(
        pages, {"train": [*SHORT_RUN_OPTIONS, "--input-size", "128"], "bench": ["--runs", "5"]}
    )
    assert [row["review"] for row in read_csv(Path("survey/defects.csv"))].count("added") == 13
    assert {row["road_id"] for row in read_csv(Path("high-street/segments.csv"))} == {"7"}
    assert json.loads(Path("labels/annotations/instances_train.json").read_text())["annotations"]
    assert len(Path("found/detections.jsonl").read_text().splitlines()) == 8 + 90


def test_documented_python_examples_run(capsys):
    exec(read_code_blocks("docs/detecting.md", "python"), {})
    assert capsys.readouterr().out.endswith("(720, 1280)\n")
    assert Path("out/report.html").exists()


@pytest.mark.needs_module("torch")
def test_documented_training_commands_run(tmp_path):
    write_voc_dataset(tmp_path / "RDD2022" / "Japan", train=12)
    shutil.copytree("photos/images", "my-photos/images")
    Path("my-photos/data.yaml").write_text("train: images\nnames: [pothole]")
    for image_path in list(Path("my-photos/images").iterdir()):
        image_path.with_suffix(".txt").write_text("0 0.25 0.45 0.2 0.3")
    small_checkpoint = resolve_checkpoint_path("road-small")
    for copy_path in ("large/best.safetensors", small_checkpoint.relative_to(REPOSITORY_ROOT)):
        Path(copy_path).parent.mkdir(parents=True)
        shutil.copy(small_checkpoint, copy_path)
    fine_tuning_options = [*SHORT_RUN_OPTIONS, "--input-size", "64"]
    run_documented_commands(
        ["docs/training.md"],
        {
            "train my-photos -o tuned": fine_tuning_options,
            "train": [*fine_tuning_options, "--scratch", "--backbone", "test_resnet"],
            "export": ["--max-loss", "100"],
        },
    )
    assert roadscope.load_model("model.onnx").info.precision == "int8"
    assert len(list(Path().glob("*/best.safetensors"))) == 4
    assert Path("survey/report.html").exists()


@pytest.mark.needs_module("torch")
def test_documented_self_supervised_commands_run(tmp_path):
    (crops_directory, _), _ = prepare_smoke_study("self-supervised", tmp_path)
    for name, split in {"crops": "", "other-town": "target", "new-crops": "val"}.items():
        shutil.copytree(crops_directory / split, name)
    Path("DCIM").rename("drives")
    run_documented_commands(
        ["docs/self-supervised.md"],
        {
            "pretrain": [*SHORT_RUN_OPTIONS, "--preset", "vit-micro", "--scratch"],
            "adapt": SHORT_RUN_OPTIONS,
            "train": SHORT_RUN_OPTIONS,
        },
    )
    records = map(json.loads, Path("found/detections.jsonl").read_text().splitlines())
    assert [len(record["categories"]) for record in records] == [3] * 24
