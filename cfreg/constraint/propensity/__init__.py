"""Estimates of the propensity P(S | F). To add one, subclass `Propensity`, and name it here and in the options."""

from ...data import Schema
from ..options import Options
from .base import Propensity
from .counts import Counts
from .own import OwnEstimator


def build(schema: Schema, options: Options) -> Propensity:
    model: type[Propensity] = Counts if isinstance(options.propensity, str) else OwnEstimator
    if model is Counts and (
        options.propensity not in ("auto", "counts") or (schema.continuous and options.propensity == "auto")
    ):
        from .learnt import MLP, Logistic  # they need torch

        model = Logistic if options.propensity == "logistic" else MLP
    propensity = model(schema, options)
    propensity.resize(schema)
    return propensity
