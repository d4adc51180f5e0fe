"""Splitting a model into parts for the device and parts for ONNX Runtime."""
