"""Layers that own their parameters, and a trainer for them."""

from graphc.gluon import data, loss, nn, rnn, utils
from graphc.gluon._block import Block, HybridBlock
from graphc.gluon._keyed import KeyedParameter
from graphc.gluon._parameter import Constant, DeferredInitializationError, Parameter, ParameterDict
from graphc.gluon._trainer import Trainer

__all__ = [
    "Block",
    "Constant",
    "DeferredInitializationError",
    "HybridBlock",
    "KeyedParameter",
    "Parameter",
    "ParameterDict",
    "Trainer",
    "data",
    "loss",
    "nn",
    "rnn",
    "utils",
]
