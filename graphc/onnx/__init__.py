"""Export of a model's prediction to ONNX."""

from graphc.onnx._export import export

__all__ = ["export"]
