"""Metrics that accumulate over batches. Every row has the same weight, whatever the size of its batch."""

from graphc.metric._auc import AUC
from graphc.metric._base import EvalMetric
from graphc.metric._create import CompositeEvalMetric, create, np, register
from graphc.metric._means import (
    MAE,
    MSE,
    RMSE,
    Accuracy,
    CrossEntropy,
    CustomMetric,
    Loss,
    NegativeLogLikelihood,
    TopKAccuracy,
)

__all__ = [
    "AUC", "MAE", "MSE", "RMSE", "Accuracy", "CompositeEvalMetric", "CrossEntropy", "CustomMetric", "EvalMetric",
    "Loss", "NegativeLogLikelihood", "TopKAccuracy", "create", "np", "register",
]  # fmt: skip

for _name in __all__:  # pickles then name this module, however its files are divided
    globals()[_name].__module__ = __name__
