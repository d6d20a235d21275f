import pytest
from filelock import FileLock

import roadscope

from helpers.synthetic_datasets import TINY_SETTINGS, write_voc_dataset


@pytest.fixture(scope="session")
def session_directory(tmp_path_factory, worker_id):
    """A temporary directory that all pytest-xdist workers share."""
    worker_directory = tmp_path_factory.getbasetemp()
    return worker_directory if worker_id == "master" else worker_directory.parent


@pytest.fixture(scope="session")
def shapes_dataset(session_directory):
    """The path of a VOC dataset of synthetic shapes, with 32 train and 12 val images."""
    directory = session_directory / "data" / "shapes"
    with FileLock(session_directory / "shapes.lock"):
        return directory if directory.exists() else write_voc_dataset(directory, train=32, val=12)


@pytest.fixture(scope="session")
def trained_run(session_directory, shapes_dataset):
    """A detector's run on `shapes_dataset`. The first worker trains it, and the others reuse it."""
    settings = {"epochs": 50, "validate_every": 25, "patience": 50, "learning_rate": 5e-3}
    with FileLock(session_directory / "trained.lock"):
        return roadscope.train(
            shapes_dataset, output=session_directory / "trained", **TINY_SETTINGS | settings
        )
