"""Helpers for the golden files of training, and the inputs from which they were written."""

import hashlib
import json

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

ROOT_PLACEHOLDER = "$ROOT"  # replaces the temporary directory in stored absolute paths
RUN_SETTINGS = {
    "task": "classify",
    "start_from": "encoder.safetensors",
    "input_size": 64,
    "batch_size": 4,
    "epochs": 4,
    "device": "cpu",
}


def write_class_directories(root):
    """Write dark and light noise images as a classification dataset, and return `root`."""
    rng = np.random.default_rng(0)
    for split, image_count in (("train", 4), ("val", 2)):
        for name, mean in (("dark", 70), ("light", 180)):
            (root / split / name).mkdir(parents=True)
            for index in range(image_count):
                pixels = rng.integers(mean - 30, mean + 30, (64, 64, 3), np.uint8)
                Image.fromarray(pixels).save(root / split / name / f"{index}.png")
    return root


def compute_layout_digest(network):
    """Hash the state dict's keys and shapes in order. The optimizer's state relies on the order."""
    layout = [(name, list(tensor.shape)) for name, tensor in network.state_dict().items()]
    return hashlib.sha256(json.dumps(layout).encode()).hexdigest()[:16]


def read_metadata(path):
    with safe_open(path, "pt") as file:
        return file.metadata()


def write_edited_copy(source_path, output_path, metadata_key, edit):
    metadata = read_metadata(source_path)
    edit(values := json.loads(metadata[metadata_key]))
    save_file(load_file(source_path), output_path, metadata | {metadata_key: json.dumps(values)})
    return output_path
