"""The modules that importing the package loads, and the documented import paths."""

import shutil
import subprocess
import sys
from collections import Counter

import pytest

from helpers.paths import RELEASED_DIRECTORY, REPOSITORY_ROOT

MAX_MODULES_PER_PACKAGE = 18


def run_python(program):
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["survey-1.gpkg", "survey-2.gpkg"])
def test_reading_a_survey_loads_neither_opencv_nor_pyav(tmp_path, file_name):
    shutil.copyfile(RELEASED_DIRECTORY / file_name, tmp_path / "survey.gpkg")
    program = f"""
import pathlib, sys
from roadscope.surveying.storage.store import read_survey_file
assert read_survey_file(pathlib.Path({str(tmp_path)!r})).survey.defects
print(sorted(sys.modules.keys() & {{"cv2", "av", "torch"}}))
"""
    assert run_python(program) == "[]"


@pytest.mark.slow
def test_detect_starts_without_gdal():
    program = "import sys, roadscope.cli; roadscope.detect; print('pyogrio' in sys.modules)"
    assert run_python(program) == "False"


@pytest.mark.slow
def test_documented_reporter_path_is_importable():
    program = "import roadscope.cli.console; print(roadscope.cli.console.ConsoleReporter.__name__)"
    assert run_python(program) == "ConsoleReporter"


def test_no_package_exceeds_the_module_limit():
    paths = (REPOSITORY_ROOT / "src").rglob("*.py")
    module_counts = Counter(path.parent for path in paths if path.name != "__init__.py")
    assert max(module_counts.values()) <= MAX_MODULES_PER_PACKAGE, module_counts.most_common(1)
