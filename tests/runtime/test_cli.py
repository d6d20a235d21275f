"""Option forwarding in the training commands, and their behavior without the training extra."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import roadscope
from roadscope.cli import app
from roadscope.cli import train as train_commands
from roadscope.utils.progress import SILENT_REPORTER

REQUIRED_ARGUMENTS = {
    "train": ["data"],
    "pretrain": ["images"],
    "adapt": ["checkpoint", "source", "target"],
    "study": ["name", "data"],
}


class InterceptedCallError(Exception):
    """Carries a call's positional and keyword arguments."""


@pytest.fixture
def capture_call(monkeypatch):
    """Return a function that runs a command, and returns the arguments of its Python function."""

    def intercept_call(*args, **kwargs):
        raise InterceptedCallError(args, kwargs)

    def run_command(name, *arguments):
        monkeypatch.setitem(vars(roadscope), name, intercept_call)
        with pytest.raises(InterceptedCallError) as raised:
            app([name, *arguments, "-o", "out"], standalone_mode=False)
        return raised.value.args

    monkeypatch.setattr(train_commands, "_set_up_process", lambda _: SILENT_REPORTER)
    return run_command


@pytest.mark.parametrize(("name", "argument_names"), REQUIRED_ARGUMENTS.items())
def test_training_command_forwards_every_option(capture_call, name, argument_names):
    args, kwargs = capture_call(name, *argument_names)
    parameters = inspect.signature(getattr(train_commands, name)).parameters
    assert len(args) == len(argument_names)
    assert kwargs.keys() == parameters.keys() - set(argument_names) | {"reporter"}
    assert kwargs["output"] == Path("out")
    assert kwargs["epochs"] is None


@pytest.mark.parametrize(
    ("options", "keyword", "expected"),
    [
        (["--classes", "pothole, manhole,"], "classes", ["pothole", "manhole"]),
        (["--classes", "asphalt"], "classes", "asphalt"),
        (["--modules", "msca,pma"], "modules", ["msca", "pma"]),
        (["--rename", "a = b", "--rename", "c=d"], "rename", {"a": "b", "c": "d"}),
        (["--scratch"], "pretrained", False),
    ],
)
def test_train_parses_option(capture_call, options, keyword, expected):
    _, kwargs = capture_call("train", "data", *options)
    assert kwargs[keyword] == expected


def test_malformed_rename_is_rejected(capture_call):
    with pytest.raises(roadscope.RoadscopeError, match="OLD=NEW, got 'a'"):
        capture_call("train", "data", "--rename", "a")


def test_training_function_exists_without_extra_and_raises_when_called(monkeypatch):
    def fail_import(_):
        raise ModuleNotFoundError(name="torch")

    monkeypatch.setattr(roadscope, "import_module", fail_import)
    assert hasattr(roadscope, "train")
    assert not hasattr(roadscope, "no_such_function")
    with pytest.raises(roadscope.RoadscopeError, match=r"`train` needs the training extra \(torch"):
        roadscope.train("data", output="out")


@pytest.mark.slow
@pytest.mark.parametrize("arguments", [["train", "data", "-o", "out"], ["models"]])
def test_training_command_reports_missing_extra(tmp_path, arguments):
    program = """
import sys

class TorchBlocker:
    def find_spec(self, name, *_):
        if name == "torch":
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, TorchBlocker())
from roadscope.cli import main
main()
"""
    command = [sys.executable, "-c", program, *arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.returncode == 2, process.stderr
    assert f"`{arguments[0]}` needs the training extra" in process.stderr
