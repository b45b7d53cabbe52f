"""Users' columns. Every entry point reads `f`, `s` and `sample_weight` through this layer.

`containers` turns whatever the user holds into arrays, and `columns` checks them. `categories` numbers the labels, and
`schema` fixes what each column means and encodes rows as a `Batch`. Where all the rows are at hand, as in an audit or
a correction, a `Reading` holds everything that the arguments mean.
"""

from .batch import Batch, Batches
from .columns import Cohort, Column, Rows, read, read_each, read_with_gaps
from .containers import stand_in
from .each import Each
from .indicators import Indicators
from .outcomes import Outcome, hard_labels, paired, read_outcome
from .probabilities import Probabilities
from .quantity import Quantity
from .reading import Reading
from .schema import ColumnChoice, Declared, Schema, encode_all, encode_strata

__all__ = [
    "Batch",
    "Batches",
    "Cohort",
    "Column",
    "ColumnChoice",
    "Declared",
    "Each",
    "Indicators",
    "Outcome",
    "Probabilities",
    "Quantity",
    "Reading",
    "Rows",
    "Schema",
    "encode_all",
    "encode_strata",
    "hard_labels",
    "paired",
    "read",
    "read_each",
    "read_outcome",
    "read_with_gaps",
    "stand_in",
]
