"""Gradients of array code. What runs inside `record` becomes a graph, which is compiled once for each structure."""

from graphc.autograd._interface import backward, is_recording, is_training, pause, predict_mode, record, train_mode

__all__ = ["backward", "is_recording", "is_training", "pause", "predict_mode", "record", "train_mode"]
