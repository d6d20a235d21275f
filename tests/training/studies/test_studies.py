import csv
import json
import re

import pytest

import roadscope
from roadscope.modeling.checkpoint import load_checkpoint
from roadscope.studies import runner
from roadscope.studies.results import RowResult, StudySummary
from roadscope.studies.vendors import recommend_strategy

STUB_LATENCY_MS = 1.0
TRANSFER_METHODS = ("fine-tuned", "frozen", "distilled", "replay")
PRETRAINING_ROWS = {  # masking, contrastive, fusion
    "random masking": ("random", False, True),
    "saliency masking": ("texture", False, True),
    "ridge masking": ("ridges", False, True),
    "+ contrastive": ("texture", True, False),
    "+ fusion": ("texture", True, True),
}


@pytest.fixture
def stub_latency(monkeypatch):
    """Skip exporting each row's network for timing, which takes most of a smoke study's time."""
    monkeypatch.setattr(runner, "_measure_latency_ms", lambda _: STUB_LATENCY_MS)


def read_csv_rows(study_directory):
    with (study_directory / "results.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def get_step_directory(study_directory, step_name):
    return study_directory / "runs" / re.sub(r"\W+", "-", step_name.lower()).strip("-")


def get_checkpoint_path(study_directory, row):
    return get_step_directory(study_directory, f"{row}, seed 0") / "best.safetensors"


def read_recipe(study_directory, step_name):
    return json.loads((get_step_directory(study_directory, step_name) / "recipe.json").read_text())


def run_smoke_study(name, study_directory):
    """Run the study, check that its outputs agree, and return its results by row."""
    study = roadscope.study(name, output=study_directory, smoke=True, epochs=1)
    csv_rows, (header, *table_rows) = read_csv_rows(study_directory), study.table
    markdown = (study_directory / "results.md").read_text()
    for result, csv_row, cells in zip(study.results, csv_rows, table_rows, strict=True):
        assert csv_row["row"] == cells[0] == result.row
        assert f"| {' | '.join(cells)} |" in markdown
        for column, value in (result.scores | result.costs).items():
            assert float(csv_row[column]) == pytest.approx(value, abs=5.1e-5)
        for column in result.scores.keys() & header:
            assert 0 <= result.scores[column] <= 1
            assert cells[header.index(column)] == f"{result.scores[column]:.3f}"
    assert "mean nothing" in markdown
    assert (study_directory / "results.png").exists()
    return {result.row: result for result in study.results}


def check_detector_row(study_directory, result, dataset_name="a", column="map50"):
    """Check the row's values against `eval` and against its checkpoint."""
    checkpoint_path = get_checkpoint_path(study_directory, result.row)
    evaluation = roadscope.eval(study_directory / "simulated" / dataset_name, model=checkpoint_path)
    assert result.scores[column] == pytest.approx(evaluation.datasets[dataset_name].overall.ap50)
    parameters = load_checkpoint(checkpoint_path).model.parameters()
    assert result.costs["parameters"] == pytest.approx(sum(p.numel() for p in parameters), rel=0.01)
    assert result.costs["latency_ms"] == STUB_LATENCY_MS


@pytest.mark.slow
@pytest.mark.usefixtures("stub_latency")
@pytest.mark.parametrize(
    ("name", "expected_rows"),
    [
        (
            "ablation",
            "baseline, MSCA, SADH, MGKD, MSCA + SADH, MSCA + MGKD, SADH + MGKD, MSCA + SADH + MGKD",
        ),
        ("hazards", "baseline, PMA, AVD, PMA + AVD"),
    ],
    ids=["ablation", "hazards"],
)
def test_module_study_trains_and_evaluates_each_combination(tmp_path, name, expected_rows):
    results = run_smoke_study(name, tmp_path)
    assert list(results) == expected_rows.split(", ")
    for row, result in results.items():
        check_detector_row(tmp_path, result)
        recipe, components = read_recipe(tmp_path, f"{row}, seed 0"), row.lower().split(" + ")
        expected_modules = set(components) - {"baseline", "mgkd"}
        assert set(recipe["modules"]) == expected_modules
        assert bool(recipe["teacher"]) == ("mgkd" in components)
        is_larger = result.costs["parameters"] > results["baseline"].costs["parameters"]
        assert is_larger == bool(expected_modules)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_latency")
def test_vendors_study_evaluates_each_strategy_on_both_vendors(tmp_path):
    results = run_smoke_study("vendors", tmp_path)
    transfer_rows = [f"{d}, {method}" for d in ("A to B", "B to A") for method in TRANSFER_METHODS]
    assert list(results) == ["A alone", "B alone", "merged", *transfer_rows]
    for result in results.values():
        for vendor in "ab":
            check_detector_row(tmp_path, result, vendor, f"map50_{vendor}")

    a_checkpoint, b_checkpoint = (str(get_checkpoint_path(tmp_path, f"{v} alone")) for v in "AB")
    recipes = [read_recipe(tmp_path, f"A to B, {method}, seed 0") for method in TRANSFER_METHODS]
    assert [(recipe["strategy"], recipe["start_from"]) for recipe in recipes] == [
        ("fine-tune", a_checkpoint),
        ("freeze", a_checkpoint),
        ("imitate", b_checkpoint),
        ("replay", a_checkpoint),
    ]
    assert recipes[2]["teacher"] == a_checkpoint
    assert [(source["path"], source["keep"]) for source in recipes[3]["data"]] == [
        (str(tmp_path / "simulated" / "b"), 1),
        (str(tmp_path / "simulated" / "a"), 0.1),
    ]


@pytest.mark.slow
@pytest.mark.usefixtures("stub_latency")
def test_self_supervised_study_probes_each_row_and_fine_tunes_the_best(tmp_path):
    results = run_smoke_study("self-supervised", tmp_path)
    best_row = max(PRETRAINING_ROWS, key=lambda row: results[row].scores["f1_20_val"])
    derived_rows = [
        f"{row}, {stage}"
        for row in ("starting weights", best_row)
        for stage in ("prompts", "fine-tuned")
    ]
    assert list(results) == ["starting weights", *PRETRAINING_ROWS, *derived_rows]
    for row, expected in PRETRAINING_ROWS.items():
        settings = read_recipe(tmp_path, f"pretraining, {row}")["pretraining"]
        assert (settings["masking"], settings["contrastive"], settings["fusion"]) == expected
        assert results[row].scores["crack_f1"] > 0.9  # the simulated cracks are linearly separable
    assert set(results[f"{best_row}, prompts"].scores) == {"f1_20_target", "f1_all_target"}

    classifier_path = get_checkpoint_path(tmp_path, f"{best_row}, fine-tuned on all")
    for split in ("val", "target"):
        dataset_path = tmp_path / "simulated" / "crops"
        metrics = roadscope.eval(dataset_path, model=classifier_path, split=split).datasets["crops"]
        actual = results[f"{best_row}, fine-tuned"].scores[f"f1_all_{split}"]
        assert actual == pytest.approx(metrics.categories.macro_f1)


@pytest.mark.slow
@pytest.mark.usefixtures("stub_latency")
def test_interrupted_study_resumes_to_the_same_scores(tmp_path, monkeypatch):
    settings, train, trained_inputs = {"smoke": True, "epochs": 1}, runner.train, []

    def interrupt_second_run(*arguments, **options):
        trained_inputs.append(options["inputs"])
        if len(trained_inputs) == 2:
            raise KeyboardInterrupt
        return train(*arguments, **options)

    expected = roadscope.study("fusion", output=tmp_path / "uninterrupted", **settings)
    monkeypatch.setattr(runner, "train", interrupt_second_run)
    with pytest.raises(KeyboardInterrupt):
        roadscope.study("fusion", output=tmp_path / "interrupted", **settings)
    actual = roadscope.study("fusion", output=tmp_path / "interrupted", **settings)
    assert trained_inputs == ["photo", "range", "range", "fused"]
    assert [r.scores for r in actual.results] == [r.scores for r in expected.results]
    with pytest.raises(roadscope.RoadscopeError, match="other data or settings"):
        roadscope.study("fusion", output=tmp_path / "interrupted", smoke=True, epochs=3)


@pytest.mark.slow
def test_compare_without_data_reports_size_and_latency(run_cli, tmp_path):
    assert run_cli("study", "compare", "--presets", "vit-micro", "-o", "out").returncode == 0
    (row,) = read_csv_rows(tmp_path / "out")
    assert int(row["parameters"]) == 212_164  # as in docs/methods.md
    assert float(row["latency_ms"]) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "other"}, "There is no study 'other'"),
        ({"name": "vendors", "data": "a"}, r"takes 2 detection datasets.* smoke=True.* Got 1"),
        ({"name": "fusion", "data": "a", "smoke": True}, "no data with smoke=True"),
        ({"name": "compare", "seeds": 0}, "seeds must be at least 1, got 0"),
        ({"name": "compare", "backbone": "resnet18"}, r"nor backbone \(--backbone\)"),
    ],
)
def test_invalid_study_arguments_are_rejected(tmp_path, arguments, message):
    with pytest.raises(roadscope.RoadscopeError, match=message):
        roadscope.study(output=tmp_path, **arguments)


def test_only_differences_above_the_t_margin_are_reported():
    results = [RowResult("base", seed, {"x": x}) for seed, x in enumerate([0.49, 0.5, 0.51])]
    results += [RowResult("near", 0, {"x": 0.54}), RowResult("far", 0, {"x": 0.56})]
    summary = StudySummary(results, ["x"])
    expected_margin = 4.302653 * 0.01 * (4 / 3) ** 0.5
    assert summary.compute_margin("x", "base", "far") == pytest.approx(expected_margin)
    assert summary.describe_differences("x").endswith(": far (+0.060).")
    assert summary.format_table() == [
        ["", "x"],
        ["base", "0.500 ± 0.010"],
        ["near", "0.540"],
        ["far", "0.560"],
    ]


def test_margin_pools_the_variance_of_all_repeated_rows():
    values_by_row = {"first": [0, 1, 2, 3, 4], "second": [0, 0, 2, 2]}  # squared errors: 10 and 4
    results = [
        RowResult(row, seed, {"x": value})
        for row, values in values_by_row.items()
        for seed, value in enumerate(values)
    ]
    expected = 2.364624 * (14 / 7 * (1 / 5 + 1 / 4)) ** 0.5  # t at 7 degrees of freedom
    actual = StudySummary(results, ["x"]).compute_margin("x", "first", "second")
    assert actual == pytest.approx(expected)


def test_recommendation_is_the_fastest_row_within_the_margin_of_the_best():
    rows = [("A alone", n, 0.7 + n / 100, 0.1 + n / 100, 5) for n in (-1, 0, 1)] + [
        ("B alone", 0, 0.1, 0.6, 5),
        ("merged", 0, 0.7, 0.6, 10),
        ("A to B, fine-tuned", 0, 0.2, 0.6, 5),
        ("A to B, replay", 0, 0.68, 0.57, 7),
        ("B to A, fine-tuned", 0, 0.7, 0.2, 5),
        ("B to A, replay", 0, 0.7, 0.4, 6),
    ]
    results = [
        RowResult(row, seed, {"map50_a": map50_a, "map50_b": map50_b}, {"train_minutes": minutes})
        for row, seed, map50_a, map50_b, minutes in rows
    ]
    findings = recommend_strategy(StudySummary(results, ["map50_a", "map50_b"]), ["a", "b"])
    assert "keeps 97% of A's" in findings[1]
    assert "reaches 95%" in findings[1]
    assert findings[-1].startswith("Recommended: A to B, replay.")
