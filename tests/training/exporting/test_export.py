from copy import deepcopy

import numpy as np
import onnx.parser
import pytest
from onnx.numpy_helper import from_array, to_array

import roadscope
from roadscope.evaluation.loader import load_model_or_checkpoint
from roadscope.exporting import api as exporting
from roadscope.exporting.stem_quantization import quantize_stem
from roadscope.inference.bundled import BUNDLED_MODEL_NAMES
from roadscope.inference.engines.base import BOX_OUTPUTS
from roadscope.inference.engines.telemetry import import_onnxruntime
from roadscope.inference.loader import resolve_checkpoint_path, resolve_model_path
from roadscope.media.resize import resize_image
from roadscope.modeling.checkpoint import load_checkpoint

from helpers.synthetic_datasets import draw_shapes_image


@pytest.fixture(scope="module")
def traced_model(trained_run):
    return exporting.trace_checkpoint(load_checkpoint(trained_run.checkpoint))


@pytest.fixture
def reuse_traced_model(monkeypatch, traced_model):
    monkeypatch.setattr(exporting, "trace_checkpoint", lambda _: deepcopy(traced_model))


def has_overflow_without_vnni(path):
    """Return whether a sum of two input-weight products can overflow 16 bits, as without VNNI."""
    weights = [to_array(tensor) for tensor in onnx.load(path).graph.initializer]
    return any(2 * 255 * np.abs(w.astype(int)).max() >= 2**15 for w in weights if w.dtype == "int8")


@pytest.mark.parametrize("name", BUNDLED_MODEL_NAMES)
def test_bundled_model_does_not_overflow_without_vnni(name):
    assert not has_overflow_without_vnni(resolve_model_path(name))


@pytest.mark.slow
@pytest.mark.usefixtures("reuse_traced_model")
@pytest.mark.parametrize(
    ("precision", "score_error", "box_error_px"),
    [("float32", 1e-4, 0.01), ("float16", 0.02, 0.5), ("int8", 0.2, 3)],
)
def test_both_engines_match_pytorch_on_non_square_images(
    tmp_path, trained_run, shapes_dataset, precision, score_error, box_error_px
):
    result = roadscope.export(
        trained_run.checkpoint, shapes_dataset, tmp_path / "m.onnx", precision=precision, max_loss=5
    )
    assert result.deployed_map50["shapes"] > 0.8
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]
    assert b"site-packages" not in result.path.read_bytes()
    assert not has_overflow_without_vnni(result.path)
    wide_image = resize_image(draw_shapes_image(np.random.default_rng(5))[0], (128, 64))
    for engine in ("openvino", "onnxruntime"):
        model = roadscope.load_model(result.path, engine)
        assert (model.info.precision, model.info.thresholds) == (precision, result.thresholds)
        for pixels in (wide_image, np.vstack([wide_image[:, :96]] * 3), wide_image[:32]):
            boxes, scores = load_model_or_checkpoint(trained_run.checkpoint).engine.run(
                pixels, BOX_OUTPUTS
            )
            actual_boxes, actual_scores = model.engine.run(pixels, BOX_OUTPUTS)
            assert np.abs(actual_scores - scores).max() < score_error
            assert np.abs(actual_boxes - boxes)[scores.max(1) > 0.2].max(initial=0) < box_error_px


@pytest.mark.slow
@pytest.mark.usefixtures("reuse_traced_model")
def test_model_above_max_loss_is_not_written(tmp_path, trained_run, shapes_dataset, monkeypatch):
    def zero_first_kernel(model, _):
        kernel = next(weights for weights in model.graph.initializer if len(weights.dims) == 4)
        kernel.raw_data = bytes(len(kernel.raw_data))
        return model

    monkeypatch.setattr(exporting, "to_int8", zero_first_kernel)
    (tmp_path / "m.onnx").write_text("previous")
    with pytest.raises(roadscope.RoadscopeError, match="loses"):
        roadscope.export(trained_run.checkpoint, shapes_dataset, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_text() == "previous"


@pytest.mark.slow
@pytest.mark.parametrize("model_name", BUNDLED_MODEL_NAMES)
def test_bundled_model_metrics_match_its_checkpoint(shared_data, model_name):
    """Both go through `eval`, and masks are compared too."""
    data = [shared_data / "rdd" / "motorbike", shared_data / "brazil"]
    actual, expected = (
        roadscope.eval(data, model=model).datasets
        for model in (model_name, resolve_checkpoint_path(model_name))
    )
    assert actual["motorbike"].overall.ap50 == pytest.approx(
        expected["motorbike"].overall.ap50, abs=0.08
    )
    for name in ("road", "crack"):
        assert actual["brazil"].masks[name] == pytest.approx(
            expected["brazil"].masks[name], abs=0.03
        )


@pytest.mark.parametrize("mean", [None, [124, 116, 104]])
def test_quantized_stem_matches_float_stem_and_ignores_brightness(mean):
    rng = np.random.default_rng(0)
    filters = rng.normal(size=(8, 3, 3, 3))
    filters -= filters.mean((1, 2, 3), keepdims=True)  # zero-sum filters respond only to edges
    model = onnx.parser.parse_model(
        f"""<ir_version: 9, opset_import: ["": 18]>
        stem (uint8[1, 16, 16, 3] pixels) => (float[1, 8, 14, 14] edges) {{
            {"floats" if mean else "centered"} = Cast <to = 1> (pixels)
            {"centered = Sub (floats, mean)" if mean else ""}
            planes = Transpose <perm = [0, 3, 1, 2]> (centered)
            scaled = Div (planes, std)
            edges = Conv (scaled, filters)
        }}"""
    )
    for name, value in {"mean": mean or 0, "std": 58, "filters": filters}.items():
        model.graph.initializer.append(from_array(np.array(value, np.float32), name))
    images = [rng.integers(256, size=(1, 16, 16, 3)), np.full((1, 16, 16, 3), 250)]

    def run_model():
        session = import_onnxruntime().InferenceSession(model.SerializeToString())
        return [session.run(None, {"pixels": p.astype(np.uint8)})[0] for p in images]

    expected = run_model()
    quantize_stem(model.graph)
    textured, flat = run_model()
    assert "filters" not in [tensor.name for tensor in model.graph.initializer]
    assert np.abs(textured - expected[0]).mean() < 0.02 * expected[0].std()
    assert flat == pytest.approx(expected[1], abs=1e-3)
