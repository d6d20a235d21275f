"""Imports of the runtimes with telemetry disabled, which change none of the user's settings."""

import os
import sys
from importlib import import_module
from types import ModuleType

from roadscope.errors import RoadscopeError


def import_openvino() -> ModuleType:
    """Import OpenVINO without its optional model converter, which sends telemetry on import."""
    converter_module = "openvino.tools.ovc"
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[converter_module] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    finally:
        del sys.modules[converter_module]


def import_onnxruntime() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # for this process only
    try:
        runtime = import_module("onnxruntime")
    except ImportError:
        raise RoadscopeError(
            "This engine needs ONNX Runtime, which is not installed. Run: pip install onnxruntime"
        ) from None
    runtime.disable_telemetry_events()
    return runtime
