"""Quantizing the first convolution so that it runs directly on the uint8 image.

In float32, the stem and the normalization before it take over a quarter of a small network's time.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.helper import make_node
from onnx.numpy_helper import from_array, to_array

from roadscope.inference.engines.base import INPUT_NAME

_MAX_WEIGHT = 63  # above this, a sum of two products overflows on processors without VNNI
_NORMALIZATION_OP_TYPES = {"Cast", "Transpose", "Sub", "Div"}


def find_stem(graph: onnx.GraphProto) -> onnx.NodeProto:
    return next(node for node in graph.node if node.op_type == "Conv")


def _round_preserving_sums(values: np.ndarray) -> np.ndarray:
    """Round each row of `values` by the largest remainder method, so that its sum is rounded too.

    An error in a filter's sum adds a multiple of the image's brightness to its edge responses.
    """
    floors = np.floor(values)
    round_up_counts = values.sum(1).round() - floors.sum(1)
    remainder_ranks = (floors - values).argsort(1).argsort(1)
    return floors + (remainder_ranks < round_up_counts[:, None])


def quantize_stem(graph: onnx.GraphProto) -> None:
    """Fold the input normalization into the stem's filters and quantize them, in place.

    `graph` is unchanged if any other operation precedes the stem or uses the normalized input.
    """
    stem, producers = find_stem(graph), {name: node for node in graph.node for name in node.output}
    input_nodes = [producers[stem.input[0]]]
    while input_nodes[-1].input[0] != INPUT_NAME:
        input_nodes.append(producers[input_nodes[-1].input[0]])
    replaced_tensors = {node.output[0] for node in input_nodes}
    consumer_count = sum(bool(replaced_tensors.intersection(node.input)) for node in graph.node)
    op_types = {node.op_type for node in input_nodes}
    if consumer_count > len(input_nodes) or op_types - _NORMALIZATION_OP_TYPES:
        return

    initializers = {tensor.name: tensor for tensor in graph.initializer}
    operands = {
        node.op_type: to_array(initializers[node.input[1]])
        for node in input_nodes
        if len(node.input) > 1
    }
    mean = np.reshape(operands.get("Sub", 0), (-1, 1, 1))
    std = np.reshape(operands.get("Div", 1), (-1, 1, 1))
    filters, *optional_bias = (to_array(initializers[name]) for name in stem.input[1:])
    constants = _compute_constants(filters / std, sum(optional_bias), mean)

    stem.input[:] = ["stem.input", "stem.filters", "stem.bias"]
    nodes = _build_input_nodes()
    nodes += [node for node in graph.node if node.output[0] not in replaced_tensors]
    used_names = {name for node in nodes for name in node.input}
    tensors = [from_array(value, f"stem.{name}") for name, value in constants.items()]
    tensors += [tensor for tensor in graph.initializer if tensor.name in used_names]
    for field_name, items in (("node", nodes), ("initializer", tensors)):
        graph.ClearField(field_name)
        getattr(graph, field_name).extend(items)


def _compute_constants(
    filters: np.ndarray, bias: ArrayLike, mean: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the initializers of the quantized stem, for `filters` (out, 3, height, width).

    One gray zero point replaces the per-channel `mean`, so the padding differs slightly from that
    of the float network.
    """
    zero_point, flat_filters = mean.mean().round(), filters.reshape(len(filters), -1)
    scales = np.abs(flat_filters).max(1).clip(min=1e-12) / _MAX_WEIGHT
    integers = _round_preserving_sums(flat_filters / scales[:, None]).reshape(filters.shape)
    return {
        "one": np.array(1, np.float32),
        "offset": np.array(zero_point, np.float32),
        "grey": np.array(zero_point, np.uint8),
        "integers": integers.astype(np.int8),
        "scales": scales.astype(np.float32),
        "zeros": np.zeros(len(filters), np.int8),
        "bias": ((filters * (zero_point - mean)).sum((1, 2, 3)) + bias).astype(np.float32),
    }


def _build_input_nodes() -> list[onnx.NodeProto]:
    """Return the nodes that feed the stem.

    Quantizing the input reproduces its bytes, in the QDQ pattern that the runtimes recognize.
    """

    def build_node(op_type: str, inputs: str, output: str, **attributes: Any) -> onnx.NodeProto:
        input_names = [f"stem.{name}" for name in inputs.split()]
        return make_node(op_type, input_names or [INPUT_NAME], [f"stem.{output}"], **attributes)

    return [
        build_node("Cast", "", "floats", to=onnx.TensorProto.FLOAT),
        build_node("Sub", "floats offset", "centred"),
        build_node("QuantizeLinear", "centred one grey", "bytes"),
        build_node("DequantizeLinear", "bytes one grey", "levels"),
        build_node("Transpose", "levels", "input", perm=[0, 3, 1, 2]),
        build_node("DequantizeLinear", "integers scales zeros", "filters", axis=0),
    ]
