"""`roadscope.train` on datasets that are not surveys."""

import pytest

import roadscope
from roadscope.finetuning.api import TrainResult


@pytest.mark.slow
def test_plain_run_has_no_fine_tuning_results(trained_run):
    assert isinstance(trained_run, TrainResult)
    assert trained_run.checkpoint.is_file()
    assert trained_run.history
    assert trained_run.model is None
    assert trained_run.map50 is None


def test_plain_run_requires_output(shapes_dataset):
    with pytest.raises(roadscope.RoadscopeError, match=r"Pass output \(-o\)"):
        roadscope.train(shapes_dataset)
