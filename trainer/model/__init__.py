"""The detector: its network, loss, checkpoints and ONNX export."""
