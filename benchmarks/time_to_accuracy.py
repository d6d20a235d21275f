"""Accuracy of roadscope and Ultralytics YOLO11n after equal training time on the same RDD data."""

import csv
import resource
import shutil
from pathlib import Path
from statistics import fmean

import roadscope
from roadscope.datasets.loader import load_datasets
from roadscope.datasets.samples import Dataset
from roadscope.evaluation.metrics import DatasetMetrics
from roadscope.labels import DAMAGE_LABELS

from processes import BASELINE_SCRIPT, ROADSCOPE_COMMAND, build_comparison_parser, time_command
from yolo_layout import write_labels, write_manifest

DATASET_NAMES = ("windscreen", "motorbike", "drone")
PEER_INPUT_SIZE = 320  # At its default of 640, an hour is only five epochs.


def copy_to_yolo_layout(datasets: list[Dataset], root: Path) -> Path:
    for dataset in datasets:
        for sample in dataset.samples:
            image_path = root / "images" / f"{sample.split}" / dataset.name / sample.path.name
            image_path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sample.path, image_path)
            write_labels(image_path, sample.size, sample.annotations)
    return write_manifest(root, train="images/train", val="images/val")


def run_training_once(command: list[object], work_directory: Path, timing_path: Path) -> None:
    """Run `command` unless `timing_path` shows that it has finished, because it takes an hour."""
    if not timing_path.exists():
        start_cpu_time_s = get_child_cpu_time_s()
        wall_time_s = time_command(command, work_directory)
        busy_core_count = (get_child_cpu_time_s() - start_cpu_time_s) / wall_time_s
        timing_path.write_text(f"{wall_time_s / 60:.1f} minutes, {busy_core_count:.2f} cores busy")
    print(timing_path.stem, timing_path.read_text(), flush=True)


def get_child_cpu_time_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report_map50(tool_name: str, metrics_by_dataset: dict[str, DatasetMetrics]) -> float:
    """Print the mAP@0.5 of each dataset with its 95% interval, and return their mean."""
    values = []
    for name in DATASET_NAMES:
        map50, interval = (
            metrics_by_dataset[name].overall.ap50,
            metrics_by_dataset[name].ap50_interval,
        )
        assert map50 is not None and interval is not None
        print(f"  {tool_name:11}{name:12}{map50:.3f} ({interval[0]:.2f} to {interval[1]:.2f})")
        values.append(map50)
    return fmean(values)


def main() -> None:
    parser = build_comparison_parser(__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--minutes", type=float, default=60)
    arguments = parser.parse_args()
    work_directory = arguments.work_directory.resolve() / "time-to-accuracy"
    dataset_paths = [arguments.corpus.resolve() / "rdd" / name for name in DATASET_NAMES]
    datasets = load_datasets(dataset_paths, DAMAGE_LABELS)
    manifest_path = copy_to_yolo_layout(datasets, work_directory / "data")

    command = [arguments.peer_python.absolute(), BASELINE_SCRIPT, "train", "yolo11n", manifest_path]
    command += [PEER_INPUT_SIZE, arguments.minutes]
    run_training_once(command, work_directory, work_directory / "peer.txt")
    peer_metrics: dict[str, DatasetMetrics] = {}
    for path in dataset_paths:
        predictions_path = work_directory / f"{path.name}.json"
        peer_metrics |= roadscope.evaluate(path, predictions=predictions_path).datasets
    peer_map50 = report_map50("peer", peer_metrics)

    run_directory = work_directory / "run"
    command = [*ROADSCOPE_COMMAND, "train", *dataset_paths, "-o", run_directory]
    command += ["--device", "cpu", "--minutes", arguments.minutes]
    run_training_once(command, work_directory, work_directory / "roadscope.txt")
    evaluation = roadscope.evaluate(dataset_paths, model=run_directory / "best.safetensors")
    map50 = report_map50("roadscope", evaluation.datasets)
    print(f"Mean mAP@0.5: peer {peer_map50:.3f}, roadscope {map50:.3f}")
    with (run_directory / "history.csv").open() as file:
        for row in csv.DictReader(file):
            if float(row["score"]) >= peer_map50:
                print(f"roadscope reaches the peer's after {float(row['minutes']):.1f} minutes")
                break


if __name__ == "__main__":
    main()
