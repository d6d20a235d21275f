"""`detect` and `predict`, with the bundled models."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import roadscope
from roadscope.boxes import box_iou
from roadscope.detecting import writers
from roadscope.detecting.stream import FrameResult
from roadscope.inference.engines import openvino_engine
from roadscope.inference.loader import resolve_model_path
from roadscope.labels import DAMAGE_LABELS
from roadscope.media.image_source import ArrayImage
from roadscope.media.video import Video
from roadscope.utils.files import lock_directory


@pytest.fixture
def photo_directory(tmp_path, simulated_drive):
    for name, time_s in (("a", 2), ("b (é)", 2.9)):
        directory = tmp_path / "in" / name
        directory.mkdir(parents=True)
        Image.fromarray(simulated_drive.renderer.render_frame(time_s)).save(directory / "road.jpg")
    return tmp_path / "in"


def read_records(output_directory):
    lines = (output_directory / "detections.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


@pytest.mark.slow
def test_cli_writes_detections_masks_and_drawn_photos(run_cli, photo_directory):
    (photo_directory / "a" / "empty.jpg").touch()
    process = run_cli("detect", "in", "-o", "in/out", "--masks", "--draw", "--conf", "0.05")
    assert process.returncode == 1
    assert "in/a/empty.jpg: the file is empty" in process.stderr
    output_directory = photo_directory / "out"
    records = read_records(output_directory)
    assert [record["source"] for record in records] == ["in/a/road.jpg", "in/b (é)/road.jpg"]
    for record in records:
        assert (record["width"], record["height"], record["frame"]) == (640, 360, None)
        assert record["mask"] == f"masks/{record['source']}.png"
        with Image.open(output_directory / record["mask"]) as mask:
            assert (mask.mode, mask.size) == ("P", (640, 360))
            assert mask.getpixel((320, 10)) == 0
            assert (np.asarray(mask)[250:, 250:390] > 0).mean() > 0.8
        assert (output_directory / "drawn" / record["source"]).exists()
        assert record["detections"]
        assert {detection["label"] for detection in record["detections"]} <= set(DAMAGE_LABELS)


@pytest.mark.slow
def test_cli_writes_every_video_frame(run_cli, tmp_path, simulated_drive):
    assert run_cli("detect", simulated_drive.clips[0], "-o", "out", "--draw").returncode == 0
    records = read_records(tmp_path / "out")
    assert [record["frame"] for record in records] == list(range(90))
    assert records[45]["time_s"] == pytest.approx(3, abs=1e-3)
    assert len(list(Video(tmp_path / "out" / "drawn" / "z-first.mp4").read_frames())) == 90


def test_drawn_images_use_export_pixels(tmp_path, monkeypatch):
    black, white = np.zeros((32, 32, 3), np.uint8), np.full((32, 32, 3), 255, np.uint8)
    monkeypatch.setattr(writers, "read_export_pixels", lambda _: white)
    source = tmp_path / "in" / "a.jpg"
    writer = writers.ImageWriter(tmp_path, [source], masks=False, draw=True)
    writer.write_images(FrameResult(str(source), None, None, 32, 32, []), ArrayImage(black))
    with Image.open(next(tmp_path.glob("drawn/**/a.jpg"))) as drawn_photo:
        np.testing.assert_array_equal(drawn_photo, white)
    output = writer.write_images(FrameResult(str(source), 0, 0.0, 32, 32, []), ArrayImage(black))
    np.testing.assert_array_equal(output.drawn_frame, white)


@pytest.mark.slow
def test_failed_run_keeps_previous_output(run_cli, tmp_path, photo_directory):
    roadscope.detect(photo_directory, tmp_path / "out")
    expected = read_records(tmp_path / "out")
    (tmp_path / "bad.jpg").write_text("no")
    for arguments in (
        ["bad.jpg"],
        ["absent"],
        ["in", "--model", "bad.jpg"],
        ["in", "--conf", "25"],
    ):
        assert run_cli("detect", *arguments, "-o", "out").returncode == 2
    assert read_records(tmp_path / "out") == expected


def test_seconds_is_rejected_for_files(tmp_path):
    with pytest.raises(roadscope.RoadscopeError, match=r"seconds .* only to a live source"):
        roadscope.detect(tmp_path, tmp_path / "out", seconds=5)


@pytest.mark.slow
@pytest.mark.needs_module("onnxruntime")
def test_arrays_paths_and_engines_give_matching_detections(tmp_path, simulated_drive):
    pixels = simulated_drive.renderer.render_frame(2.9)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    array_result, path_result = roadscope.predict([pixels, tmp_path / "a.png"], conf=0.05)
    assert array_result.detections
    assert array_result.detections == path_result.detections
    (onnxruntime_result,) = roadscope.predict(pixels, conf=0.02, engine="onnxruntime")
    expected = array_result.detections[0]
    candidates = [d for d in onnxruntime_result.detections if d.label == expected.label]
    iou = box_iou(np.array([expected.box]), np.array([d.box for d in candidates]))[0]
    assert iou.max() > 0.7
    assert candidates[iou.argmax()].score == pytest.approx(expected.score, abs=0.1)


def test_array_with_wrong_dtype_is_rejected():
    with pytest.raises(roadscope.RoadscopeError, match="float64"):
        list(roadscope.predict(np.zeros((8, 8, 3))))


def test_newer_model_format_is_rejected(tmp_path):
    model_bytes = resolve_model_path().read_bytes()
    model_path = tmp_path / "m.onnx"
    model_path.write_bytes(model_bytes.replace(b'"format_version":2', b'"format_version":9'))
    with pytest.raises(roadscope.RoadscopeError, match=r"m\.onnx has model format 9"):
        roadscope.load_model(model_path)


def test_locked_output_directory_is_rejected(tmp_path):
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg")
    with lock_directory(tmp_path / "out"), pytest.raises(roadscope.RoadscopeError, match="Another"):
        roadscope.detect(tmp_path / "a.jpg", tmp_path / "out")


@pytest.mark.slow
@pytest.mark.needs_module("faster_coco_eval")
def test_default_model_is_small_and_detects_real_damage(shared_data):
    assert resolve_model_path().stat().st_size < 8e6
    metrics = roadscope.eval(shared_data / "rdd" / "windscreen").datasets["windscreen"]
    assert metrics.pictures == 82
    assert metrics.overall.ap50 >= 0.12


@pytest.mark.slow
@pytest.mark.needs_module("onnxruntime")
def test_runtime_uses_no_torch_or_network_and_writes_only_a_cache(
    tmp_path, photo_directory, simulated_drive
):
    program = f"""
import sys
def reject_network_access(event, arguments):
    if event.startswith(("socket.connect", "socket.getaddrinfo", "socket.send", "os.fork")):
        print("network:", event)
        raise RuntimeError(event)
sys.addaudithook(reject_network_access)
import roadscope
roadscope.detect({str(photo_directory)!r}, "d", engine="onnxruntime")
roadscope.survey({str(simulated_drive.clips[0])!r}, "s", gps={str(simulated_drive.gpx)!r})
third_party_modules = [name for name in sys.modules if not name.startswith("roadscope.")]
print(sorted(name for name in third_party_modules if name == "torch" or "telemetry" in name))
"""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    environment = {"HOME": str(home_directory), "PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, capture_output=True
    )
    assert process.stdout.strip() == b"[]", process.stderr
    written_files = [path for path in home_directory.rglob("*") if path.is_file()]
    assert {path.parent.parts[-2:] for path in written_files} == {("roadscope", "openvino")}


@pytest.mark.slow
def test_compiled_model_cache_is_reused_and_rebuilt_if_corrupt(
    tmp_path, monkeypatch, simulated_drive
):
    def run_detection():
        pixels = simulated_drive.renderer.render_frame(2.9)
        return next(roadscope.predict(pixels, conf=0.05)).detections

    monkeypatch.setattr(openvino_engine, "user_cache_path", lambda _: tmp_path)
    expected = run_detection()
    assert expected
    (cache_path,) = (tmp_path / "openvino").iterdir()
    modified_time_ns = cache_path.stat().st_mtime_ns
    assert run_detection() == expected
    assert cache_path.stat().st_mtime_ns == modified_time_ns
    cache_path.write_bytes(cache_path.read_bytes()[:5000])
    assert run_detection() == expected
    assert cache_path.stat().st_size > 5000
