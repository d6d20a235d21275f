"""Review 100 frames from a camera view that the model was not trained on, fine-tune, and evaluate.

The frames' public labels simulate the reviewer. The metrics are on each dataset's val split.
"""

import argparse
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import roadscope
from roadscope.boxes import box_iou
from roadscope.datasets.loader import load_dataset
from roadscope.datasets.samples import Sample
from roadscope.datasets.subsets import select_random_subset
from roadscope.reviewing.session import ReviewSession
from roadscope.surveying.structures.decisions import Verdict
from roadscope.training.hardware import configure_malloc

FRAME_COUNT = 100
MATCH_IOU_THRESHOLD = 0.5


def simulate_frame_review(session: ReviewSession, sample: Sample) -> None:
    """Correct the boxes that match a label of `sample`, reject the rest, and add missed labels."""
    frame_key, unmatched = (sample.path.as_posix(), None), list(sample.annotations)
    for tracked, observation in session.state.list_observations(frame_key):
        target_boxes = np.reshape([annotation.box for annotation in unmatched], (-1, 4))
        iou = box_iou(np.array([observation.box]), target_boxes)[0]
        if iou.max(initial=0) > MATCH_IOU_THRESHOLD:
            target = unmatched.pop(int(iou.argmax()))
            session.record_decision(
                frame_key, Verdict.ACCEPTED, tracked.defect.id, target.label, target.box
            )
        else:
            session.record_decision(frame_key, Verdict.REJECTED, tracked.defect.id)
    for target in unmatched:
        session.record_decision(frame_key, Verdict.ACCEPTED, None, target.label, target.box)
    session.record_decision(frame_key, Verdict.CHECKED)


def print_metrics(title: str, model_path: Path, dataset_paths: list[Path]) -> None:
    metrics = roadscope.eval(dataset_paths, model=model_path, min_boxes=20).datasets
    cells = (f"{path.name} {metrics[path.name].overall.ap50:.3f}" for path in dataset_paths)
    print(f"{title:24}{', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a model not trained on the new view")
    parser.add_argument("new_dataset", type=Path)
    parser.add_argument("old_datasets", type=Path, nargs="+", help="the model's training datasets")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--strategies", nargs="*", default=["fine-tune", "retain", "replay"])
    parser.add_argument("--pitch", type=float, default=90, help="of the new camera, in degrees")
    arguments = parser.parse_args()
    survey_directory, initial_model = arguments.output / "survey", arguments.output / "start.onnx"
    dataset_paths = [arguments.new_dataset, *arguments.old_datasets]
    if not initial_model.exists():
        roadscope.export(arguments.checkpoint, arguments.old_datasets, initial_model, max_loss=5)
    if not survey_directory.exists():
        train_samples = load_dataset(arguments.new_dataset).get_split("train")
        samples = select_random_subset(train_samples, FRAME_COUNT, 0)
        paths, camera = [sample.path for sample in samples], {"pitch_deg": arguments.pitch}
        roadscope.survey(paths, survey_directory, model=initial_model, camera=camera)
        with closing(ReviewSession(survey_directory)) as session:
            for sample in samples:
                simulate_frame_review(session, sample)
    print_metrics("before", initial_model, dataset_paths)
    configure_malloc()
    for strategy in arguments.strategies:
        start_time_s = time.perf_counter()
        replay = arguments.old_datasets if strategy == "replay" else None
        result = roadscope.train(
            survey_directory, start_from=arguments.checkpoint, strategy=strategy, replay=replay
        )
        assert result.model
        duration_min = (time.perf_counter() - start_time_s) / 60
        print_metrics(f"{strategy}, {duration_min:.1f} min", result.model, dataset_paths)


if __name__ == "__main__":
    main()
