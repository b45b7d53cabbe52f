"""From a model's margins, (outputs, n), to its predictions."""

from typing import Literal

import numpy as np
from scipy.special import expit, softmax

Link = Literal["logistic", "softmax", "identity", "log"]


def response(link: Link, margin: np.ndarray) -> np.ndarray:
    if link == "softmax":
        return softmax(margin, 0)
    if link == "logistic":
        return expit(margin)
    return np.exp(margin) if link == "log" else margin


def derivative(link: Link, predicted: np.ndarray) -> np.ndarray:
    """Of each prediction by its margin. It is also the curvature of the link's own loss."""
    if link == "identity":
        return np.ones_like(predicted)
    return predicted if link == "log" else predicted * (1 - predicted)


def keeping_mean(link: Link, margin: np.ndarray, mean: float, weight: np.ndarray | None) -> float:
    """What to add to every margin, for the predictions to have this mean. Newton's method."""
    bias = 0.0
    for _ in range(1 if link == "identity" else 6):
        predicted = response(link, margin + bias)[0]
        step = (mean - np.average(predicted, weights=weight)) / np.average(derivative(link, predicted), weights=weight)
        bias += float(step if link == "identity" else np.clip(step, -1, 1))
    return bias
