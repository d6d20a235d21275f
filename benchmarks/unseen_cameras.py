"""Pothole accuracy of a model on cameras that are in none of its training datasets."""

import argparse
from pathlib import Path

import roadscope
from roadscope.datasets.loader import load_dataset
from roadscope.evaluation.metrics import compute_metrics
from roadscope.evaluation.predictions import predict_samples
from roadscope.labels import POTHOLE

# The file name prefix of each source in the hazards dataset.
HAZARD_PREFIXES = {"Chitholian": "pothole", "Smartathon": "street", "Indian obstacles": "india"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--model", type=Path, help="a bundled model's name, or an ONNX file")
    arguments = parser.parse_args()
    corpus, model = arguments.corpus, roadscope.load_model(arguments.model)
    hazards = load_dataset(corpus / "hazards", [POTHOLE], aliases={"bad_state": POTHOLE})
    stereo = load_dataset(corpus / "stereo-potholes", [POTHOLE])
    sources = {"stereo": (stereo, stereo.samples)}
    labeled_samples = [sample for sample in hazards.samples if sample.annotations]
    for name, prefix in HAZARD_PREFIXES.items():
        samples = [sample for sample in labeled_samples if sample.path.name.startswith(prefix)]
        sources[name] = (hazards, samples)
    for name, (dataset, samples) in sources.items():
        metrics = compute_metrics(predict_samples(model, dataset, samples), model.info.thresholds)
        assert metrics.ap50_interval
        overall, (lower, upper) = metrics.overall, metrics.ap50_interval
        print(
            f"{name}: {metrics.pictures} images, {overall.boxes} boxes, "
            f"AP@0.5 {overall.ap50:.2f} ({lower:.2f} to {upper:.2f}), "
            f"precision {overall.precision:.2f}, recall {overall.recall:.2f}"
        )


if __name__ == "__main__":
    main()
