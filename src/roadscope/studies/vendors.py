"""The nine runs of the two-vendor paper, and replay in each direction."""

from pathlib import Path

from roadscope.studies.results import StudySummary
from roadscope.studies.runner import StudyRunner
from roadscope.training.options import TrainOptions

REPLAY_FRACTION = 0.1
_TRANSFER_DIRECTIONS = (("A", "B"), ("B", "A"))


def run_vendors_study(runner: StudyRunner, dataset_paths: list[Path]) -> None:
    """Run every row for the same number of epochs of the data that is new to its model."""
    paths = dict(zip("AB", dataset_paths, strict=True))
    eval_paths = {vendor.lower(): path for vendor, path in paths.items()}
    preset = runner.get_preset_settings("yolo11n")
    for seed in runner.get_seeds(is_baseline=True):
        baselines = {
            vendor: runner.run_detector_row(f"{vendor} alone", seed, [path], eval_paths, **preset)
            for vendor, path in paths.items()
        }
        if seed not in runner.get_seeds():
            continue
        runner.run_detector_row("merged", seed, dataset_paths, eval_paths, **preset)
        for source, target in _TRANSFER_DIRECTIONS:
            settings_by_method: dict[str, TrainOptions] = {
                "fine-tuned": {"strategy": "fine-tune"},
                "frozen": {"strategy": "freeze"},
                "distilled": {
                    "strategy": "imitate",
                    "start_from": baselines[target],
                    "teacher": baselines[source],
                },
                "replay": {"replay": paths[source], "replay_share": REPLAY_FRACTION},
            }
            for method, overrides in settings_by_method.items():
                row = _format_transfer_row(source, target, method)
                settings: TrainOptions = {"start_from": baselines[source], **overrides}
                runner.run_detector_row(row, seed, [paths[target]], eval_paths, **settings)


def recommend_strategy(summary: StudySummary, dataset_paths: list[Path]) -> list[str]:
    """Return the study's findings: the effect of replay, and the row to use.

    That row is the fastest to train of those that are not significantly worse than the best.
    """

    def get_map50(row: str, vendor: str) -> float:
        return summary.compute_mean(row, f"map50_{vendor.lower()}")

    findings = [f"A is {dataset_paths[0]}, and B is {dataset_paths[1]}."]
    for source, target in _TRANSFER_DIRECTIONS:
        replay_row = _format_transfer_row(source, target, "replay")
        tuned_row = _format_transfer_row(source, target, "fine-tuned")
        retention = get_map50(replay_row, source) / max(get_map50(f"{source} alone", source), 1e-9)
        transfer = get_map50(replay_row, target) / max(get_map50(tuned_row, target), 1e-9)
        findings.append(
            f"From {source} to {target}, replay of {REPLAY_FRACTION:.0%} keeps {retention:.0%} of "
            f"{source}'s mAP@0.5, and reaches {transfer:.0%} of fine-tuning's on {target}."
        )
    mean_map50 = {row: (get_map50(row, "A") + get_map50(row, "B")) / 2 for row in summary.rows}
    best_row = max(mean_map50, key=mean_map50.__getitem__)

    def is_within_margin(row: str) -> bool:
        return all(
            get_map50(best_row, vendor) - get_map50(row, vendor)
            <= (summary.compute_margin(f"map50_{vendor}", best_row, row) or 0)
            for vendor in "ab"
        )

    fastest_row = min(
        filter(is_within_margin, summary.rows),
        key=lambda row: summary.compute_mean(row, "train_minutes"),
    )
    reason = "the best mean over both vendors"
    if fastest_row != best_row:
        reason = f"within noise of the best ({best_row}) on both vendors, and it trains faster"
    score = mean_map50[fastest_row]
    return [*findings, f"Recommended: {fastest_row}. Its {score:.3f} mAP@0.5 is {reason}."]


def _format_transfer_row(source: str, target: str, method: str) -> str:
    return f"{source} to {target}, {method}"
