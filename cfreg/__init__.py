"""Make an existing PyTorch model conditionally fair, and show that it is."""

from . import datasets, functional, metrics, training
from ._version import __version__
from .regularizer import ConditionalFairnessRegularizer

__all__ = ["ConditionalFairnessRegularizer", "__version__", "datasets", "functional", "metrics", "training"]
