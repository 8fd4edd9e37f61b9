"""Static, per-channel int8 quantisation of an ONNX graph."""
