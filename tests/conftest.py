import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["OMP_NUM_THREADS"] = "1"  # there is one test process per core
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

SHARED_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs_module"):
        if find_spec(module_name := marker.args[0]) is None:
            pytest.skip(f"needs {module_name}, which is not in the base install")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real labeled data and device files, which are not in this repository."""
    if not SHARED_DATA_DIRECTORY.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED_DATA_DIRECTORY


@pytest.fixture
def run_cli(tmp_path):
    """A function that runs the command line in `tmp_path`, and fails if it prints a traceback."""

    def run_command(*arguments):
        command = [sys.executable, "-m", "roadscope", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run_command
