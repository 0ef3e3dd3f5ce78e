"""Inference on ONNX graphs: sessions, image embedding, and export of a standalone classifier."""
