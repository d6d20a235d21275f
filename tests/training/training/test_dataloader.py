import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from roadscope.training.dataloader import choose_worker_count

from helpers.synthetic_datasets import TINY_SETTINGS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")

# This runs in a subprocess, since the test process may have imported Ray.
PROGRAM = f"""
import sys, roadscope
from roadscope.training import dataloader
from roadscope.training.tasks.detection import DetectionTask

def train_model(output):
    roadscope.train(sys.argv[1], output=output, epochs=2, **{TINY_SETTINGS})

def fail_after_first_step(task, step, progress, build_batch=DetectionTask.build_batch):
    if step:
        raise roadscope.RoadscopeError("The image is missing.")
    return build_batch(task, step, progress)

train_model("no-workers")
dataloader.choose_worker_count = lambda device: 2
train_model("workers")
DetectionTask.build_batch = fail_after_first_step
try:
    train_model("failing")
except roadscope.RoadscopeError as error:
    print(error)
"""


@pytest.mark.slow
def test_workers_preserve_weights_and_error_messages(tmp_path, shapes_dataset):
    stdout = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, shapes_dataset], cwd=tmp_path, text=True
    )
    expected = load_file(tmp_path / "no-workers" / "best.safetensors")
    actual = load_file(tmp_path / "workers" / "best.safetensors")
    for name in expected:
        assert torch.equal(actual[name], expected[name]), name
    assert stdout == "The image is missing.\n"


def test_workers_are_disabled_when_ray_is_imported(monkeypatch):
    monkeypatch.delitem(sys.modules, "ray", raising=False)
    assert choose_worker_count(torch.device("cuda")) > 0
    monkeypatch.setitem(sys.modules, "ray", object())
    assert choose_worker_count(torch.device("cuda")) == 0
