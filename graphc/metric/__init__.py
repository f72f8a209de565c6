"""Metrics that accumulate over batches. A row's weight does not depend on the size of its batch."""

from graphc.metric._auc import AUC, GroupAUC
from graphc.metric._base import EvalMetric, check_label_shapes
from graphc.metric._create import CompositeEvalMetric, alias, create, np, register
from graphc.metric._means import (
    F1,
    MAE,
    MSE,
    RMSE,
    Accuracy,
    CrossEntropy,
    CustomMetric,
    LogLoss,
    Loss,
    NegativeLogLikelihood,
    TopKAccuracy,
)
from graphc.metric._ranking import MAP, MRR, NDCG, HitRate, Precision, Recall

__all__ = [
    "AUC", "F1", "MAE", "MRR", "MSE", "NDCG", "RMSE", "Accuracy", "CompositeEvalMetric", "CrossEntropy", "CustomMetric",
    "EvalMetric", "GroupAUC", "LogLoss", "Loss", "NegativeLogLikelihood", "Recall", "TopKAccuracy", "create", "np",
    "register", "alias", "check_label_shapes", "MAP", "HitRate", "Precision",
]  # fmt: skip
