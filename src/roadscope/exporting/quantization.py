"""Converting a float32 ONNX model to float16 or to calibrated INT8."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from roadscope.exporting.onnx_graph import find_decoding_nodes, suppress_export_logs
from roadscope.exporting.stem_quantization import find_stem, quantize_stem
from roadscope.inference.engines.base import INPUT_NAME
from roadscope.inference.engines.telemetry import import_onnxruntime

_QUANTIZED_OP_TYPES = ["Conv"]


def to_float16(model: onnx.ModelProto) -> onnx.ModelProto:
    import_onnxruntime()
    from onnxruntime.transformers.onnx_model import OnnxModel

    float32_nodes = find_decoding_nodes(model.graph)
    float32_nodes += [node.name for node in model.graph.node if INPUT_NAME in node.input]
    converter = OnnxModel(model)
    with suppress_export_logs():
        converter.convert_float_to_float16(
            use_symbolic_shape_infer=False, keep_io_types=True, node_block_list=float32_nodes
        )
    converter.topological_sort()
    return converter.model


class _CalibrationReader:
    """An implementation of ONNX Runtime's `CalibrationDataReader`."""

    def __init__(self, images: Iterable[np.ndarray]) -> None:
        self._input_feeds = ({INPUT_NAME: pixels[None]} for pixels in images)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._input_feeds, None)


def _find_sensitive_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the consumers of each residual sum that feeds a depthwise convolution.

    The channels of such a tensor differ widely in range, so a per-tensor scale would round the
    small ones to zero.
    """
    residual_sums = {name for node in graph.node if node.op_type == "Add" for name in node.output}
    sensitive_tensors = residual_sums & {
        node.input[0]
        for node in graph.node
        if any(attribute.name == "group" and attribute.i > 1 for attribute in node.attribute)
    }
    return [node.name for node in graph.node if sensitive_tensors.intersection(node.input)]


def to_int8(model: onnx.ModelProto, calibration_images: Iterable[np.ndarray]) -> onnx.ModelProto:
    """Return `model` in QDQ format, which OpenVINO and ONNX Runtime both run in integer kernels.

    Each of `calibration_images` is (height, width, 3) uint8.
    """
    import_onnxruntime()
    from onnxruntime.quantization import QuantType, quantize_static

    excluded_nodes = [
        find_stem(model.graph).name,
        *_find_sensitive_nodes(model.graph),
        *find_decoding_nodes(model.graph),
    ]
    with TemporaryDirectory() as directory, suppress_export_logs():
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(model, float_path)
        quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(calibration_images),
            op_types_to_quantize=_QUANTIZED_OP_TYPES,
            nodes_to_exclude=excluded_nodes,
            per_channel=True,
            reduce_range=True,  # 8-bit weights overflow on processors without VNNI
            activation_type=QuantType.QUInt8,
            weight_type=QuantType.QInt8,
            extra_options={
                # Quantize only after each ReLU, not also before it, and not the final outputs.
                "OpTypesToExcludeOutputQuantization": _QUANTIZED_OP_TYPES,
                # Average the ranges over the images, so that one outlier does not set the scale.
                "CalibMovingAverage": True,
            },
        )
        quantized_model = onnx.load(int8_path)
    quantize_stem(quantized_model.graph)
    return quantized_model
