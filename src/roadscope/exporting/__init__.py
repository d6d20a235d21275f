"""Exporting a checkpoint to a single ONNX file."""
