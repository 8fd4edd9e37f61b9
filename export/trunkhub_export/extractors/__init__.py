"""One interface over eager PyTorch, ONNX Runtime, TorchScript and `torch.export`."""
