"""Two processes under torchrun compute the same gradients as a single process."""

import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

PROGRAM = """
import sys, torch, roadscope
from safetensors.torch import save_file
from roadscope.training import hardware, distributed

hardware.Hardware.dtype = torch.float32
data, teacher, output = sys.argv[1:]
average_gradients = distributed.average_gradients
runs = {
    "detect": {"backbone": "test_resnet", "teacher": teacher, "distillation": {"imitation": 0.01}},
    "pretrain": {"preset": "vit-micro", "task": "pretrain"},
}
with distributed.init_process_group(torch.device("cpu")):
    for name, settings in runs.items():
        def average_and_save_gradients(model):
            average_gradients(model)
            parameters = model.named_parameters()
            gradients = {n: p.grad.contiguous() for n, p in parameters if p.grad is not None}
            if distributed.get_rank() == distributed.get_world_size() - 1:
                save_file(gradients, f"{output}-{name}.safetensors")
        distributed.average_gradients = average_and_save_gradients
        roadscope.train(
            data, output=f"{output}/{name}", pretrained=False, input_size=96, batch_size=7,
            minutes=1e-9, device="cpu", **settings
        )
"""


@pytest.mark.slow
def test_gradients_match_single_process(tmp_path, shapes_dataset, trained_run):
    (tmp_path / "step.py").write_text(PROGRAM)
    torchrun_arguments = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    for name, launcher in (("one", []), ("two", torchrun_arguments)):
        command = [
            sys.executable,
            *launcher,
            "step.py",
            shapes_dataset,
            trained_run.checkpoint,
            name,
        ]
        subprocess.run(command, cwd=tmp_path, check=True)
    # In the detector, rounding flips a few ReLUs, which changes gradients by 1 to 2%.
    for task, tolerance in (("detect", 0.05), ("pretrain", 1e-4)):
        expected = load_file(tmp_path / f"one-{task}.safetensors")
        actual = load_file(tmp_path / f"two-{task}.safetensors")
        assert expected.keys() == actual.keys()
        absolute_tolerance = 1e-5 * max(gradient.norm() for gradient in expected.values())
        for name, gradient in expected.items():
            assert (
                torch.dist(gradient, actual[name])
                <= tolerance * gradient.norm() + absolute_tolerance
            ), name
    assert any("projector" in name for name in expected)
    assert (tmp_path / "two" / "pretrain" / "encoder.safetensors").exists()
