"""What a classifier makes of samples: its accuracy on labelled ones, and its answers on others."""

from convloom.evaluation.accuracy import Evaluation, evaluate
from convloom.evaluation.prediction import Prediction, Predictions, predict

__all__ = ["Evaluation", "Prediction", "Predictions", "evaluate", "predict"]
