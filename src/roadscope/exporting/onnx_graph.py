"""Tracing a network into an ONNX graph with a dynamic input size."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx
import torch

from roadscope.errors import RoadscopeError
from roadscope.inference.engines.base import CATEGORY_OUTPUT, INPUT_NAME, get_output_names
from roadscope.inference.metadata import METADATA_KEY, ModelInfo
from roadscope.inference.preprocess import SIZE_DIVISOR
from roadscope.modeling.checkpoint import Checkpoint
from roadscope.modeling.deployable import DeployableNetwork

OPSET_VERSION = 18


@contextmanager
def suppress_export_logs() -> Iterator[None]:
    """Suppress the exporter's and quantizer's warnings, which are meant for their developers."""
    previous_level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(previous_level)


def trace_checkpoint(checkpoint: Checkpoint) -> onnx.ModelProto:
    """Return a float32 model whose input is (1, height, width, 3) uint8.

    Height and width may be any multiples of `SIZE_DIVISOR`.
    """
    example_input = torch.zeros(1, 5 * SIZE_DIVISOR, 7 * SIZE_DIVISOR, 3, dtype=torch.uint8)
    rows, columns = (torch.export.Dim(name, min=1, max=512) for name in ("rows", "columns"))
    network = DeployableNetwork(checkpoint.model, checkpoint.info).eval()
    try:
        with suppress_export_logs():
            program = torch.onnx.export(
                network,
                (example_input,),
                input_names=[INPUT_NAME],
                output_names=list(get_output_names(checkpoint.info)),
                dynamic_shapes=({1: SIZE_DIVISOR * rows, 2: SIZE_DIVISOR * columns},),
                opset_version=OPSET_VERSION,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        backbone = checkpoint.architecture.backbone
        raise RoadscopeError(f"PyTorch cannot export {backbone} to ONNX: {error}") from error
    assert program is not None
    model = program.model_proto
    _strip_debug_metadata(model.graph)
    return model


def save_onnx_model(model: onnx.ModelProto, info: ModelInfo, path: Path) -> None:
    """Set the metadata of `model` to `info`, and write it to `path`."""
    onnx.helper.set_model_props(model, {METADATA_KEY: info.to_json()})
    onnx.save(model, path)


def _strip_debug_metadata(graph: onnx.GraphProto) -> None:
    """Remove the stack traces, which contain file paths of the exporting computer."""
    groups = (graph.node, graph.input, graph.output, graph.value_info, graph.initializer, [graph])
    for proto in (proto for group in groups for proto in group):
        proto.ClearField("metadata_props")
        proto.ClearField("doc_string")


def find_decoding_nodes(graph: onnx.GraphProto) -> list[str]:
    """Return the names of the nodes that no convolution and no classifier output depends on.

    They compute pixel coordinates, so they stay in float32 at every precision.
    """
    network_tensors = {output.name for output in graph.output} & {CATEGORY_OUTPUT}
    node_names = []
    for node in reversed(graph.node):
        if node.op_type == "Conv" or network_tensors.intersection(node.output):
            network_tensors.update(node.input)
        else:
            node_names.append(node.name)
    return node_names
