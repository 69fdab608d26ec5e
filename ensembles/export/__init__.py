"""Converting a fitted bag to an ONNX graph."""
