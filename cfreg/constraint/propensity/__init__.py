"""Estimates of the propensity P(S | F). To add one, subclass `Propensity`, and name it here and in the options."""

from ...data import Schema
from ..options import Options
from .base import Propensity
from .counts import Counts
from .own import OwnEstimator

__all__ = ["Counts", "OwnEstimator", "Propensity", "build", "chosen"]


def chosen(schema: Schema, options: Options, counting: bool = False) -> str:
    """The model's name. If `counting`, the default counts the strata also where F has continuous columns."""
    if not isinstance(choice := options.propensity, str):
        return OwnEstimator.name
    if choice == "counts" and schema.continuous:
        raise ValueError(
            f'propensity="counts" needs a categorical F, but {schema.continuous[0].title} is continuous. '
            'Name it in categorical= if its values are labels, or leave propensity at "auto".'
        )
    return choice if choice != "auto" else "mlp" if schema.continuous and not counting else "counts"


def build(name: str, schema: Schema, options: Options) -> Propensity:
    model: type[Propensity] = Counts if name == Counts.name else OwnEstimator
    if name != model.name:
        from .learnt import MLP, Logistic  # they need torch

        model = Logistic if name == Logistic.name else MLP
    propensity = model(schema, options)
    propensity.resize(schema)
    return propensity
