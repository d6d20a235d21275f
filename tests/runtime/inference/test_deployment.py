"""Engines, `bench` and live sources."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import roadscope
from roadscope.inference import loader
from roadscope.inference.engines import onnxruntime_engine
from roadscope.inference.metadata import ModelInfo
from roadscope.inference.model import Model, Prediction


@pytest.fixture
def mock_gpu(monkeypatch, tmp_path):
    """A mock of `onnxruntime-gpu` that implements only the selection of a provider."""
    state = SimpleNamespace(
        precision="float16", is_working=True, providers=[("CPUExecutionProvider", {})]
    )

    class MockSession:
        def __init__(self, *_):
            info = ModelInfo(classes=("a",), input_size=64, precision=state.precision)
            self.get_modelmeta = lambda: SimpleNamespace(
                custom_metadata_map={"roadscope": info.to_json()}
            )

        def set_providers(self, providers):
            state.providers = providers if state.is_working else state.providers

        def get_providers(self):
            return [name for name, _ in state.providers]

    runtime = SimpleNamespace(
        SessionOptions=lambda: SimpleNamespace(add_session_config_entry=lambda *_: None),
        InferenceSession=MockSession,
        get_available_providers=lambda: [
            f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU")
        ],
    )
    monkeypatch.setattr(onnxruntime_engine, "import_onnxruntime", lambda: runtime)
    monkeypatch.setattr(onnxruntime_engine, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(loader, "distributions", lambda name: [name])
    return state


def test_auto_engine_selects_available_gpu(mock_gpu, tmp_path):
    assert roadscope.load_model().engine.name == "ONNX Runtime (TensorRT, FP16)"
    options = mock_gpu.providers[0][1]
    assert options["trt_fp16_enable"]
    assert options["trt_engine_cache_path"].startswith(str(tmp_path))
    mock_gpu.precision = "int8"
    assert roadscope.load_model().engine.name == "ONNX Runtime (CUDA)"


def test_failing_gpu_falls_back_to_cpu_unless_requested(mock_gpu):
    mock_gpu.is_working = False
    assert roadscope.load_model().engine.name == "OpenVINO"
    with pytest.raises(roadscope.RoadscopeError, match="on CUDA"):
        roadscope.load_model(engine="cuda")


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"runs": 0}, "runs must be at least 1, got 0"),
        ({"input_size": 100}, "input_size must be a positive multiple of 32, got 100"),
        ({"engine": "tpu"}, "engine must be one of auto, .*; got 'tpu'"),
    ],
)
def test_bench_rejects_invalid_option(options, expected_message):
    with pytest.raises(roadscope.RoadscopeError, match=expected_message):
        roadscope.bench(**options)


@pytest.mark.slow
def test_bench_reports_engine_and_timing(run_cli):
    timing = json.loads(run_cli("bench", "--runs", 5, "--json").stdout)
    assert list(timing) == [
        *("format_version", "engine", "precision", "input_size", "runs"),
        *("latency_ms", "median_ms", "p99_ms", "frames_per_s", "peak_memory_mb"),
    ]
    assert (timing["engine"], timing["precision"], timing["runs"]) == ("OpenVINO", "int8", 5)
    assert timing["frames_per_s"] * timing["latency_ms"] == pytest.approx(1000)
    assert 50 < timing["peak_memory_mb"] < 20_000


@pytest.mark.slow
def test_live_detection_drops_stale_frames_and_omits_credentials(tmp_path):
    class MjpegHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=frame")
            self.end_headers()
            for frame_index in range(100):
                pixels = np.full((64, 64, 3), 2 * frame_index, np.uint8)
                jpeg = cv2.imencode(".jpg", pixels)[1].tobytes()
                headers = f"Content-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n"
                self.wfile.write(f"--frame\r\n{headers}\r\n".encode() + jpeg + b"\r\n")
                time.sleep(0.02)
            self.wfile.write(b"--frame--\r\n")
            stream_finished.set()

    stream_finished, gray_levels = threading.Event(), []
    model = Model(
        SimpleNamespace(name="slow", workers=1, info=ModelInfo(classes=("a",), input_size=64))
    )

    def predict_slowly(image, *_):
        gray_levels.append(image.read_pixels().mean())
        stream_finished.wait(30)
        time.sleep(0.3)
        return Prediction([])

    model.predict = predict_slowly
    with HTTPServer(("127.0.0.1", 0), MjpegHandler) as server:
        threading.Thread(target=server.handle_request).start()
        address = f"127.0.0.1:{server.server_port}/video"
        url = f"http://admin:secret@{address}?key=secret"
        summary = roadscope.detect(url, tmp_path, model=model)
    records = [json.loads(line) for line in summary.detections_file.read_text().splitlines()]
    assert len(records) < 10
    assert records[-1]["frame"] == 99
    assert gray_levels[-1] == pytest.approx(198, abs=3)
    assert {record["source"] for record in records} == {f"http://{address}"}
