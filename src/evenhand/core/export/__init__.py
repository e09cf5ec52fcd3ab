"""Export of a saved model to ONNX. Its modules need the `onnx` extra."""
