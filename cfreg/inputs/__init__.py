"""The input layer: every entry point reads `f`, `s` and `sample_weight` through it.

`columns` turns containers into checked arrays, `categories` numbers the labels, and `schema` fixes what
each column means and encodes rows as a `Batch`.
"""

from .batch import Batch
from .columns import Column, Rows, read, read_with_gaps, row_taker, stand_in
from .options import Options
from .outcomes import Outcome, hard_labels, paired, read_outcome
from .probabilities import Probabilities
from .schema import ColumnChoice, Declared, Schema, encode_all, encode_strata

__all__ = [
    "Batch",
    "Column",
    "ColumnChoice",
    "Declared",
    "Options",
    "Outcome",
    "Probabilities",
    "Rows",
    "Schema",
    "encode_all",
    "encode_strata",
    "hard_labels",
    "paired",
    "read",
    "read_outcome",
    "read_with_gaps",
    "row_taker",
    "stand_in",
]
