"""The Ultralytics baseline. It runs in a separate environment, and does not import roadscope.

Commands:

prepare HEIGHT WIDTH NAME DIRECTORY  Write NAME.pt and its OpenVINO INT8 export.
detect HEIGHT WIDTH MODEL SOURCE     Run MODEL on every image of SOURCE, and write nothing.
steps NAME DATA SIZE STEPS           Print the end time of each training step.
train NAME DATA SIZE MINUTES         Train, and write COCO results for each directory in val.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel


def prepare_model(height: str, width: str, name: str, directory: str) -> None:
    """Export `name` with four classes and random weights, whose values do not affect its speed."""
    root, model = Path(directory).resolve(), YOLO(f"{name}.yaml")
    arguments, model.model = model.model.args, DetectionModel(f"{name}.yaml", nc=4, verbose=False)
    model.model.args, model.model.task = arguments, "detect"
    model.save(root / f"{name}.pt")
    manifest_path = root / "data.yaml"
    manifest_path.write_text(f"path: {root}\ntrain: frames\nval: frames\nnames: [a, b, c, d]")
    shape = (int(height), int(width))
    YOLO(root / f"{name}.pt").export(
        format="openvino", int8=True, imgsz=shape, data=manifest_path, fraction=0.1
    )


def run_detection(height: str, width: str, model: str, source: str) -> None:
    shape = (int(height), int(width))
    results = YOLO(model, task="detect").predict(source, imgsz=shape, stream=True, verbose=False)
    print(sum(1 for _ in results))


def time_training_steps(name: str, manifest_path: str, input_size: str, step_count: str) -> None:
    model, end_times_s = YOLO(f"{name}.yaml"), []

    def record_step(_: object) -> None:
        end_times_s.append(time.perf_counter())
        if len(end_times_s) == int(step_count):
            print("\nend_times", *end_times_s)
            sys.exit()

    model.add_callback("on_train_batch_end", record_step)
    _fit_model(model, manifest_path, int(input_size))


def train_and_predict(name: str, manifest_path: str, input_size: str, minutes: str) -> None:
    model, hours, project = YOLO(f"{name}.yaml"), float(minutes) / 60, Path.cwd() / "peer"
    _fit_model(model, manifest_path, int(input_size), time=hours, val=False, project=project)
    for image_directory in (Path(manifest_path).parent / "images" / "val").iterdir():
        records = [
            {
                "image_id": Path(result.path).name,
                "category_name": result.names[int(class_id)],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": score,
            }
            for result in model.predict(image_directory, conf=0.001, stream=True, verbose=False)
            for x1, y1, x2, y2, score, class_id in result.boxes.data.tolist()
        ]
        Path(f"{image_directory.name}.json").write_text(json.dumps(records))


def _fit_model(model: YOLO, manifest_path: str, input_size: int, **options: object) -> None:
    # By default, Ultralytics leaves one core idle.
    thread_count = os.process_cpu_count() or 1
    model.add_callback("on_train_batch_start", lambda _: torch.set_num_threads(thread_count))
    model.train(
        data=manifest_path,
        imgsz=input_size,
        batch=16,
        cache="ram",
        plots=False,
        device="cpu",
        **options,
    )


COMMANDS: dict[str, Callable[..., None]] = {
    "prepare": prepare_model,
    "detect": run_detection,
    "steps": time_training_steps,
    "train": train_and_predict,
}

if __name__ == "__main__":
    COMMANDS[sys.argv[1]](*sys.argv[2:])
